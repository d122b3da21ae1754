// Typesets the formulas that come into view. Their source stays in the page, for the raw view.

// KaTeX asks this before it would make a link, an image or HTML.
function refuse() {
  throw new Error("not maths");
}

function typeset(source) {
  const rendered = Object.assign(document.createElement("span"), { className: "typeset", title: source.textContent });
  const displayMode = "display" in source.dataset;
  try {
    katex.render(source.dataset.tex, rendered, {
      displayMode,
      trust: refuse,
      strict: false,
      maxSize: 8,
      maxExpand: 1000,
    });
  } catch {
    return; // what is no valid LaTeX stays as it was written
  }
  source.classList.add("mark");
  source.after(rendered);
}

// A formula that cannot be broken to fit would be partly out of sight. Its source wraps.
function isTooWide(rendered) {
  const room = rendered.closest(".text").clientWidth;
  const widths = [...rendered.querySelectorAll(".katex-base")].map((piece) => piece.offsetWidth);
  const inOneLine = rendered.querySelector(".katex-display");
  return (inOneLine ? widths.reduce((a, b) => a + b, 0) : Math.max(...widths)) > room;
}

function untypesetTooWide() {
  for (const rendered of [...document.querySelectorAll(".typeset")].filter(isTooWide)) {
    rendered.previousSibling.classList.remove("mark");
    rendered.remove();
  }
}

const watcher = new IntersectionObserver(
  (entries) => {
    for (const { target } of entries.filter((entry) => entry.isIntersecting)) {
      watcher.unobserve(target);
      target.querySelectorAll("[data-tex]").forEach(typeset);
    }
    untypesetTooWide();
  },
  { rootMargin: "1000px" },
);
document.querySelectorAll(".text:has([data-tex])").forEach((text) => watcher.observe(text));
document.fonts.addEventListener("loadingdone", untypesetTooWide);
addEventListener("resize", untypesetTooWide);

const button = document.querySelector("#raw");

function showRaw(isRaw) {
  document.documentElement.classList.toggle("raw", isRaw);
  button.ariaPressed = isRaw;
  sessionStorage.setItem("raw", isRaw);
  untypesetTooWide();
}

button.addEventListener("click", () => showRaw(button.ariaPressed !== "true"));
showRaw(sessionStorage.getItem("raw") === "true");
