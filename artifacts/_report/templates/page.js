"use strict";
// Every page can be read without this script. It adds the theme switch, sorting, filtering and
// copying, and runs before the page is drawn, so that no other theme flashes first.

const THEME_KEY = "artifacts-theme";
const root = document.documentElement;

// A browser may refuse storage to a file, and the choice then travels only by links.
function withStorage(use) {
  try {
    return use(localStorage);
  } catch {
    return null;
  }
}

function chooseTheme(theme) {
  root.dataset.theme = theme;
  withStorage((storage) => storage.setItem(THEME_KEY, theme));
}

// Links carry the theme too: files may not share their storage, or may see a change to it late.
function recallTheme() {
  const linked = location.search.match(/^\?theme=(light|dark)$/);
  const stored = withStorage((storage) => storage.getItem(THEME_KEY));
  if (linked) {
    chooseTheme(linked[1]);
    history.replaceState(null, "", location.href.replace(linked[0], ""));
  } else if (stored) {
    root.dataset.theme = stored;
  }
}

function setUpTheme() {
  const button = document.getElementById("theme");
  const isDark = () =>
    root.dataset.theme
      ? root.dataset.theme === "dark"
      : matchMedia("(prefers-color-scheme: dark)").matches;
  function show() {
    button.textContent = isDark() ? "Light theme" : "Dark theme";
    if (!root.dataset.theme) return;
    for (const link of document.querySelectorAll("a[href*='index.html']")) {
      link.search = `theme=${root.dataset.theme}`;
    }
  }
  button.addEventListener("click", () => {
    chooseTheme(isDark() ? "light" : "dark");
    show();
  });
  // It may have been switched on a page that the reader comes back from, or in another tab.
  for (const event of ["pageshow", "storage"]) {
    addEventListener(event, () => {
      recallTheme();
      show();
    });
  }
  show();
  button.hidden = false;
}

async function copy(text) {
  try {
    await navigator.clipboard.writeText(text);
    return true;
  } catch {
    // A page that is served over plain HTTP has only the older way.
    const fill = (event) => {
      event.clipboardData.setData("text/plain", text);
      event.preventDefault();
    };
    document.addEventListener("copy", fill);
    const isDone = document.execCommand("copy");
    document.removeEventListener("copy", fill);
    return isDone;
  }
}

function setUpCopying(button) {
  const label = button.textContent;
  button.addEventListener("click", async () => {
    const isDone = await copy(JSON.parse(button.dataset.copy));
    button.textContent = isDone ? "Copied" : "Could not copy";
    setTimeout(() => (button.textContent = label), 2000);
  });
  button.hidden = false;
}

// Sort keys by a column's `data-sort`. Empty cells give null, and always come last.
const NON_FINITE = { NaN: Infinity, Inf: Number.MAX_VALUE, "-Inf": -Infinity };
const SORT_KEYS = {
  text: (text) => text.toLowerCase().replace(/\d+/g, (digits) => digits.padStart(12, "0")),
  number: (text) => NON_FINITE[text] ?? Number(text),
  shape: (text) => (text.match(/\d+/g) ?? []).reduce((size, side) => size * side, 1),
};

function setUpTable(box) {
  const body = box.querySelector("tbody");
  const search = box.querySelector("input");
  const more = box.querySelector("[data-more]");
  const counter = box.querySelector("[role=status]");
  const chips = [...box.querySelectorAll("[data-status]")];
  const pageSize = Number(box.dataset.pageSize);
  const original = [...body.rows, ...(box.querySelector("template")?.content.children ?? [])];
  const texts = new Map();
  let rows = original;
  let limit = pageSize;

  function textOf(row) {
    if (!texts.has(row)) {
      const cells = [...row.cells].slice(0, 4);
      texts.set(row, cells.map((cell) => cell.textContent).join(" ").toLowerCase());
    }
    return texts.get(row);
  }

  function show(newLimit = pageSize) {
    const words = search.value.toLowerCase().split(/\s+/).filter(Boolean);
    const status = chips.find((chip) => chip.getAttribute("aria-pressed") === "true");
    const hasStatus = (row) =>
      [...row.cells[1].children].some((tag) => tag.textContent === status.dataset.status);
    const matching = rows.filter(
      (row) => (!status || hasStatus(row)) && words.every((word) => textOf(row).includes(word)),
    );
    if (newLimit <= limit) body.closest(".scroll").scrollTop = 0;
    limit = newLimit;
    body.replaceChildren(...matching.slice(0, limit));
    if (more) more.hidden = matching.length <= limit;
    if (counter) {
      const filtered = matching.length < rows.length ? " that match" : "";
      const total = matching.length.toLocaleString("en");
      counter.textContent = `Showing ${body.rows.length} of ${total}${filtered}.`;
    }
  }

  // Each click moves on: ascending, descending, as written.
  function sortBy(header) {
    const next = { ascending: "descending", descending: null };
    const current = header.getAttribute("aria-sort");
    const direction = current ? next[current] : "ascending";
    for (const other of header.parentNode.cells) other.removeAttribute("aria-sort");
    rows = original;
    if (direction) {
      header.setAttribute("aria-sort", direction);
      const sign = direction === "ascending" ? 1 : -1;
      const keyed = original.map((row) => {
        const text = row.cells[header.cellIndex].textContent;
        return [text ? SORT_KEYS[header.dataset.sort](text) : null, row];
      });
      keyed.sort(([a], [b]) =>
        a === null || b === null ? (a === null) - (b === null) : sign * ((a > b) - (a < b)),
      );
      rows = keyed.map(([, row]) => row);
    }
    show();
  }

  search.addEventListener("input", () => show());
  more?.addEventListener("click", () => show(limit + 5 * pageSize));
  for (const header of box.querySelectorAll("[data-sort]")) {
    header.addEventListener("click", () => sortBy(header));
  }
  for (const chip of chips) {
    chip.addEventListener("click", () => {
      const press = chip.getAttribute("aria-pressed") !== "true";
      for (const other of chips) other.setAttribute("aria-pressed", press && other === chip);
      show();
    });
  }
  box.querySelector(".tools").hidden = false;
  show();
}

function revealTarget() {
  const target = document.getElementById(location.hash.slice(1));
  // Ranks link to each other through their run's page, which alone knows all their reports.
  if (target?.matches(".card.ranks > a")) location.replace(target.href);
  if (!target?.closest(".code")) return;
  for (let node = target; node; node = node.parentElement) {
    if (node.tagName === "DETAILS") node.open = true;
  }
  target.scrollIntoView({ block: "center" });
}

function followScrolling() {
  const links = [...document.querySelectorAll("nav a")];
  const observer = new IntersectionObserver(
    (entries) => {
      for (const { target } of entries.filter((entry) => entry.isIntersecting)) {
        for (const link of links) link.setAttribute("aria-current", link.hash === `#${target.id}`);
      }
    },
    { rootMargin: "-15% 0px -84% 0px" },
  );
  for (const section of document.querySelectorAll("main > section")) observer.observe(section);
}

function scrollToWhatMatters() {
  for (const box of document.querySelectorAll("[data-scroll-end]")) {
    box.scrollTop = box.scrollHeight;
  }
  // A listing has no height until it is first opened.
  for (const card of document.querySelectorAll("details.card:has(> .code :is(.hit, .cited))")) {
    const box = card.querySelector(".code");
    const line = box.querySelector(".hit") ?? box.querySelector(".cited");
    const show = () => {
      if (!box.querySelector(":target")) box.scrollTop = line.offsetTop - box.clientHeight / 2;
    };
    if (card.open) show();
    else card.addEventListener("toggle", show, { once: true });
  }
}

recallTheme();
addEventListener("DOMContentLoaded", () => {
  setUpTheme();
  document.querySelectorAll("[data-table]").forEach(setUpTable);
  document.querySelectorAll("[data-copy]").forEach(setUpCopying);
  scrollToWhatMatters();
  followScrolling();
  addEventListener("hashchange", revealTarget);
  revealTarget();
});
