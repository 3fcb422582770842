// Places in a text. The browser counts UTF-16 units, the server code points, and a reader sees graphemes.

const segmenter = new Intl.Segmenter();

/** Converts the server's offset in code points to the browser's in UTF-16 units. */
export const unitsBefore = (text, codePoints) => [...text].slice(0, codePoints).join("").length;

/** Widens a range so that it cuts no emoji, and separates no letter from its accent. */
export function wholeCharacters(text, { start, end }) {
  const characters = segmenter.segment(text);
  const last = characters.containing(end - 1);
  return { start: characters.containing(start)?.index ?? start, end: last ? last.index + last.segment.length : end };
}
