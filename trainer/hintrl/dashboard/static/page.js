// Typesets the formulas that come into view, and applies a filter as soon as it is chosen.

// KaTeX asks this before it would make a link, an image or HTML.
function refuse() {
  throw new Error("not maths");
}

function typeset(element) {
  const rendered = document.createElement("span");
  const displayMode = "display" in element.dataset;
  try {
    katex.render(element.dataset.tex, rendered, {
      displayMode,
      trust: refuse,
      strict: false,
      maxSize: 8,
      maxExpand: 200,
    });
  } catch {
    return; // what is no valid LaTeX stays as it was written
  }
  element.title = element.textContent;
  element.replaceChildren(rendered);
}

const watcher = new IntersectionObserver(
  (entries) => {
    for (const { target } of entries.filter((entry) => entry.isIntersecting)) {
      watcher.unobserve(target);
      target.querySelectorAll("[data-tex]").forEach(typeset);
    }
  },
  { rootMargin: "1000px" },
);
document.querySelectorAll(".text:has([data-tex])").forEach((text) => watcher.observe(text));

for (const control of document.querySelectorAll("select, form [type=checkbox]")) {
  control.addEventListener("change", () => control.form.requestSubmit());
}
