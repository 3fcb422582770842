// Places in a text. The browser counts UTF-16 units, the server code points, and a reader sees graphemes.

const segmenter = new Intl.Segmenter();

/** The browser's offset for one of the server's. */
export const unitsBefore = (text, codePoints) => [...text].slice(0, codePoints).join("").length;

/** Widens a range until it cuts no emoji, and parts no letter from its accent. */
export function wholeCharacters(text, { start, end }) {
  const characters = segmenter.segment(text);
  const last = characters.containing(end - 1);
  return { start: characters.containing(start)?.index ?? start, end: last ? last.index + last.segment.length : end };
}
