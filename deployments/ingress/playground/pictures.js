// Takes what is dropped on the page, pasted or chosen. A picture that the model can see is sent as one.

import { byId, element } from "./dom.js";
import { takeFile } from "./pages.js";

export const pictureUrls = () => [...document.querySelectorAll(".picture img")].map((image) => image.src);

export function removePictures() {
  for (const picture of document.querySelectorAll(".picture")) picture.remove();
}

export function takePictures(seesPictures, onChange, onError) {
  function add(files) {
    for (const file of files) {
      const isDocument = /^(application\/pdf|image\/tiff)$/.test(file.type) || !seesPictures();
      if (!/^(image\/|application\/pdf)/.test(file.type)) return onError(new Error(`${file.name} is not a picture or a PDF.`));
      const image = element("img", { alt: file.name });
      const picture = element("button", { type: "button", className: "picture" }, image, "Remove");
      picture.onclick = () => {
        picture.remove();
        onChange();
      };
      const reader = new FileReader();
      reader.onload = () => {
        if (isDocument) return takeFile(file.name, reader.result).then(onChange, onError);
        image.src = reader.result;
        byId("add-picture").before(picture);
        onChange();
      };
      reader.readAsDataURL(file);
    }
  }

  byId("add-picture").onclick = () => byId("picture-file").click();
  byId("picture-file").onchange = ({ target }) => {
    add([...target.files]);
    target.value = "";
  };
  document.ondragover = (event) => {
    if (event.dataTransfer.types.includes("Files")) event.preventDefault();
  };
  document.ondrop = (event) => {
    if (event.dataTransfer.files.length) event.preventDefault();
    add([...event.dataTransfer.files]);
  };
  // Text that is copied from a document may come with a picture of itself.
  document.onpaste = ({ clipboardData }) => {
    if (!clipboardData.types.includes("text/plain")) add([...clipboardData.files]);
  };
}
