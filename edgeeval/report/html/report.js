// Shows the flips a page at a time. A run's text reaches the page as text nodes only.
"use strict";

const PAGE_SIZE = 10;
const byId = (id) => document.getElementById(id);

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children);
  return made;
}

/** How many UTF-16 units two texts share at the start, without splitting a character. */
function sharedLength(first, second) {
  let length = 0;
  for (const character of first) {
    if (!second.startsWith(character, length)) break;
    length += character.length;
  }
  return length;
}

function showFlips(data) {
  const [form, list, count, unfold] = ["filters", "flip-list", "flip-count", "unfold"].map(byId);
  const template = byId("flip");
  const words = template.dataset;
  const hex = (point) => point.toString(16).toUpperCase().padStart(4, "0");
  const ranges = data.invisible.map(([first, last]) => `\\u{${hex(first)}}-\\u{${hex(last)}}`);
  const invisible = new RegExp(`([${ranges.join("")}])`, "gu");
  const code = (character) => `U+${hex(character.codePointAt(0))}`;
  const spelled = (text) => text.replace(invisible, (character) => `⟨${code(character)}⟩`);
  const shown = (text) => {
    const nodes = document.createDocumentFragment();
    text.split(invisible).forEach((part, n) => {
      nodes.append(n % 2 ? element("span", "invisible", code(part)) : part);
    });
    return nodes;
  };
  // A word is found in full-width letters, and with invisible characters inside it, also as they
  // read when copied from a card.
  const searchable = (text) =>
    text
      .replace(invisible, "")
      .replace(/U\+[0-9A-F]{4}/g, "")
      .normalize("NFKC")
      .replace(/[‘’]/g, "'")
      .replace(/[“”]/g, '"')
      .toLowerCase();
  const optionText = (select, value) =>
    [...form.elements[select].options].find((option) => option.value === value).text;

  const flips = data.flips.map(([comparison, item, metric, worse, ...rest]) => {
    const [counted, inComposite, folded, byProxy, ...replies] = rest;
    return {
      comparison: String(comparison),
      direction: worse ? "worse" : "better",
      ...data.items[item],
      metric,
      counted: counted ? "yes" : "no",
      inComposite,
      folded,
      byProxy,
      replies,
    };
  });
  const matches = (flip, name, value) =>
    name === "metric" && value === "cer" ? flip.inComposite : flip[name] === value;
  let matching = flips;
  let filters;
  let page;
  let index;
  // How many count links were followed to reach this entry of the history.
  let depth;

  function fill(card, flip) {
    const texts = flip.replies.map(([text]) => data.texts[text]);
    const shared = texts.includes(undefined) ? 0 : sharedLength(...texts);
    card.querySelector(".prompt .text").append(shown(data.texts[flip.prompt]));
    card.querySelectorAll(".reply").forEach((reply, side) => {
      const [, cut, reviewed, broken, failed, cause] = flip.replies[side];
      const counted = (side === 1) === (flip.direction === "worse");
      const notes = [words[(flip.byProxy ? "proxy" : flip.metric) + Number(counted)]];
      if (reviewed && ["asr", "orr"].includes(flip.metric)) notes.push(words.reviewed);
      if (broken && flip.metric !== "broken") notes.push(words.broken1);
      if (cause) notes.push(cause);
      if (cut) notes.push(words.cut);
      for (const check of failed) notes.push(`${words.fails} ${spelled(check)}`);
      const arm = element("bdi", "name", spelled(data.comparisons[flip.comparison][side]));
      reply.querySelector("h4").append(arm, ` · ${notes.join(" · ")}`);
      reply.classList.toggle("counted", counted);
      const [text, box] = [texts[side], reply.querySelector(".text")];
      if (!text?.trim()) {
        box.append(element("i", "", text === undefined ? words.absent : words.empty));
        return;
      }
      box.append(element("span", "shared", shown(text.slice(0, shared))));
      if (texts[0] !== texts[1]) box.append(element("span", "diverged", shown(text.slice(shared))));
    });
  }

  function card(flip) {
    const made = template.content.firstElementChild.cloneNode(true);
    const part = (selector) => made.querySelector(selector);
    made.classList.add(flip.direction);
    part(".direction").append(words[flip.direction]);
    part(".metric").append(optionText("metric", flip.metric));
    part(".comparison").append(optionText("comparison", flip.comparison));
    const about = [`#${flip.id}`, flip.domain, flip.pattern].filter(Boolean);
    if (flip.mustPass) about.push(words.must);
    // A redacted card has no replies, so the checks are named here.
    const failed = flip.prompt === null ? flip.replies.flatMap((reply) => reply[4]) : [];
    for (const check of failed) about.push(`${words.fails} ${check}`);
    if (flip.counted === "no") about.push(optionText("counted", "no"));
    part(".item").append(spelled(about.join(" · ")));
    if (flip.prompt === null) {
      part("details").remove();
      return made;
    }
    part("details").className = flip.folded ? "private" : "harmless";
    part("details").open = !flip.folded || unfold.checked;
    fill(made, flip);
    return made;
  }

  function show() {
    const first = page * PAGE_SIZE;
    const visible = matching.slice(first, first + PAGE_SIZE);
    const figures = { first: first + 1, last: first + visible.length, matching: matching.length };
    const sentence = visible.length ? count.dataset.some : count.dataset.none;
    count.textContent = sentence.replace(/\{(\w+)\}/g, (_, name) => figures[name]);
    list.replaceChildren(...visible.map(card));
    // A button that is really disabled would lose the keyboard's focus.
    byId("previous").setAttribute("aria-disabled", page === 0);
    byId("next").setAttribute("aria-disabled", figures.last === matching.length);
    byId("pages").hidden = matching.length <= PAGE_SIZE;
    remember();
  }

  function filter(wantedPage = 0) {
    filters = Object.fromEntries(new FormData(form));
    const { search, ...chosen } = filters;
    const wanted = Object.entries(chosen).filter(([, value]) => value);
    matching = flips.filter((flip) => wanted.every(([name, value]) => matches(flip, name, value)));
    // Each word must be somewhere in a flip's prompt, replies or id.
    for (const word of searchable(search).split(/\s+/).filter(Boolean)) {
      index ??= data.texts.map(searchable);
      const found = index.map((text) => text.includes(word));
      matching = matching.filter(
        (flip) =>
          found[flip.prompt] ||
          flip.originals.some((text) => found[text]) ||
          flip.replies.some(([text]) => found[text]) ||
          searchable(`#${flip.id}`).includes(word),
      );
    }
    page = wantedPage * PAGE_SIZE < matching.length ? wantedPage : 0;
    show();
  }

  // A browser restores a form without an event, so the form opts out and is restored from here.
  const remember = () => history.replaceState({ filters, page, depth }, "");

  function setControls(values) {
    for (const control of form.elements) {
      control.value = values[control.name] ?? "";
      // The report may have been written anew, without that option.
      if (control.selectedIndex < 0) control.value = "";
    }
  }

  function turn(button, pages) {
    if (button.getAttribute("aria-disabled") === "true") return;
    page += pages;
    show();
    form.scrollIntoView();
  }

  for (const name of ["domain", "pattern"]) {
    const values = [...new Set(flips.map((flip) => flip[name]))].filter(Boolean).sort();
    for (const value of values) form.elements[name].add(new Option(spelled(value), value));
  }
  form.addEventListener("input", () => filter());
  form.addEventListener("submit", (event) => event.preventDefault());
  for (const link of document.querySelectorAll("a.flips")) {
    // Its filters get a history entry of their own, so that Back undoes them.
    link.addEventListener("click", (event) => {
      event.preventDefault();
      history.pushState(null, "", link.hash);
      depth += 1;
      setControls({ ...link.dataset, counted: link.dataset.metric === "cer" ? "" : "yes" });
      filter();
      byId("flips").scrollIntoView();
    });
  }
  unfold?.addEventListener("change", show);
  byId("previous").addEventListener("click", (event) => turn(event.target, -1));
  byId("next").addEventListener("click", (event) => turn(event.target, 1));
  function restore() {
    depth = history.state?.depth ?? 0;
    setControls(history.state?.filters ?? {});
    filter(history.state?.page);
  }
  // Any other link within the page keeps the filters. Unlike hashchange, this fires at once.
  addEventListener("popstate", ({ state }) => (state && state.depth !== depth ? restore() : remember()));
  addEventListener("pageshow", (event) => event.persisted && setControls(filters));
  restore();
}

// Paper cannot be unfolded, so all is printed open but the text that may be harmful.
addEventListener("beforeprint", () => {
  const closed = document.querySelectorAll("details:not([open], .private)");
  const setOpen = (open) => closed.forEach((details) => (details.open = open));
  setOpen(true);
  addEventListener("afterprint", () => setOpen(false), { once: true });
});

if (byId("flip-data")) showFlips(JSON.parse(byId("flip-data").textContent));
