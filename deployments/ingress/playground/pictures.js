// The pictures of a request, for a model that can see them.

import { byId, element } from "./dom.js";

/** Each picture has a `name` and a data `url`. */
let pictures = [];

export const currentPictures = () => pictures;

export function setPictures(given) {
  pictures = given;
  for (const button of document.querySelectorAll(".picture")) button.remove();
  byId("add-picture").before(...pictures.map(thumbnail));
}

function thumbnail(picture) {
  function onclick() {
    setPictures(pictures.filter((each) => each !== picture));
    byId("request").dispatchEvent(new Event("input"));
  }
  const image = element("img", { src: picture.url, alt: picture.name });
  return element("button", { type: "button", className: "picture", onclick }, image, "Remove");
}
