// Keeps the page's [data-live] part current, by reading the page again after as many seconds as that attribute says.

const live = () => document.querySelector("[data-live]");
const listeners = [];
let served = live()?.outerHTML;
let timer;

// Runs `listener` now and after each reading, and tells it whether the part was replaced.
export function whenRead(listener) {
  listeners.push(listener);
  reporting(() => listener(true));
}

export async function read(path) {
  // Not a relative URL, which is refused if the page's own holds the key.
  const reply = await fetch(location.origin + path);
  if (!reply.ok) throw new Error((await reply.json()).error.message);
  return reply.text();
}

async function reporting(work) {
  const status = document.querySelector("#connection");
  try {
    await work();
    status.textContent = "";
  } catch (error) {
    status.textContent = `Not updating: ${error.message}`;
  }
}

function replace(fresh) {
  const focused = live().contains(document.activeElement) ? document.activeElement : null;
  const { scrollTop = 0, scrollLeft = 0 } = document.querySelector("#list") ?? {};
  live().replaceWith(fresh);
  document.querySelector("#list")?.scrollTo(scrollLeft, scrollTop);
  return () => {
    const link = [...fresh.querySelectorAll("a")].find((each) => each.href === focused?.href);
    if (focused) (document.getElementById(focused.id) ?? link)?.focus({ preventScroll: true });
  };
}

async function refresh() {
  await reporting(async () => {
    const page = new DOMParser().parseFromString(await read(location.pathname + location.search), "text/html");
    const fresh = page.querySelector("[data-live]");
    const changed = fresh.outerHTML !== served;
    served = fresh.outerHTML;
    const restoreFocus = changed && replace(fresh);
    const updates = listeners.map((listener) => listener(changed));
    if (changed) restoreFocus();
    await Promise.all(updates);
  });
  schedule(live().dataset.live);
}

function schedule(seconds) {
  clearTimeout(timer);
  // A hidden tab gets no animation frame, and so asks for nothing until it is looked at.
  timer = setTimeout(() => requestAnimationFrame(refresh), 1000 * seconds);
}

if (live()) addEventListener("pageshow", (event) => schedule(event.persisted ? 0 : live().dataset.live));
