// Keeps the form across a reload or Back, in sessionStorage, which is cleared when the tab closes.

const NAME = "gramserve-form";
/** Browsers allow about five million characters, and the API key must still fit. */
const MOST_CHARACTERS = 4_000_000;

/** The `versions`, `at` and `settings` that were kept, and the names of the files that were `lost`, or null. */
export const keptForm = () => JSON.parse(sessionStorage.getItem(NAME));

/** If the form does not fit whole, the browser asks before it leaves the page. */
export function keepOnLeaving(readForm) {
  // A phone may discard a hidden page with no further event.
  document.onvisibilitychange = window.onpagehide = () => void keep(readForm());
  window.onbeforeunload = (event) => {
    if (!keep(readForm())) event.preventDefault();
  };
}

/** Returns whether the whole form was kept. Files are dropped first, since they can be added again. */
function keep(form) {
  if (store(form)) return true;
  const { pictures, file } = form.versions[form.at].draft;
  const lost = [file, ...pictures].filter(Boolean).map(({ name }) => name);
  const versions = form.versions.map((each) => ({ ...each, draft: { ...each.draft, pictures: [], file: null } }));
  const fits =
    store({ ...form, versions: versions.with(form.at, form.versions[form.at]) }) ||
    store({ ...form, versions, lost }) ||
    store({ ...form, versions: [versions[form.at]], at: 0, lost });
  if (!fits) sessionStorage.removeItem(NAME);
  return false;
}

function store(form) {
  const text = JSON.stringify(form);
  if (text.length > MOST_CHARACTERS) return false;
  try {
    sessionStorage.setItem(NAME, text);
    return true;
  } catch {
    return false; // this browser's quota is smaller
  }
}
