// Applies a choice at once. The link holds every choice, and the next page keeps the focus and the scrolling.

import { whenRead } from "./live.js";

// A choice among one folder's arms or settings means nothing under another.
const DEPENDANTS = { folder: ["by", "against", "metric", "where"], by: ["against"] };

document.addEventListener("change", ({ target }) => {
  if (!target.matches("select")) return;
  const query = new URLSearchParams(new FormData(target.form));
  DEPENDANTS[target.name]?.forEach((name) => query.delete(name));
  location.assign(`?${query}`);
});

// A browser brings a page back with its controls as they were left, and not as its link has them.
addEventListener("pageshow", (event) => event.persisted && [...document.forms].forEach((form) => form.reset()));

addEventListener("pagehide", () => {
  const place = { path: location.pathname, id: document.activeElement?.id, page: scrollY };
  const list = document.activeElement?.matches("[type=checkbox]") ? document.querySelector("#list").scrollTop : 0;
  sessionStorage.setItem("place", JSON.stringify({ ...place, list }));
});

const place = JSON.parse(sessionStorage.getItem("place"));
const control = place?.path === location.pathname && document.getElementById(place.id);
if (control) {
  scrollTo(0, place.page);
  document.querySelector("#list")?.scrollTo(0, place.list);
  control.focus();
}

// On a narrow screen each cell stands alone, beside its column's title.
whenRead(() => {
  const titles = [...document.querySelectorAll("th")].map((head) => head.textContent.trim());
  document.querySelectorAll("td").forEach((cell) => (cell.dataset.label = titles[cell.cellIndex]));
});
