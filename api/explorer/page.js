"use strict";
// Everything from `data` enters the page as text, never as markup.
const data = JSON.parse(document.getElementById("data").textContent);
const byId = (id) => document.getElementById(id);
const TABS = ["overview", "ir", "llvm", "assembly"];
const TOKENS = /(%[\w.]+|\b[xyz]mm\d+\b)|(\{k\d\}|\{z\}|\bif\b)|(\b(?:lw|arith|math|vector)\.[\w.]+|(?<=^ +)[a-z]\w*(?= ))|((?<![\w.])-?\d[\w.]*)/g;
const TOKEN_CLASSES = ["value", "mask", "word", "number"];
const MEANING_COLUMN = 60;
const LONGEST_IDLE_RUN = 9;
const NOTABLE_SHARE = 0.005;
const state = { tab: "overview", stage: 0, line: -1, match: -1 };

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children);
  return made;
}

function coloured(text) {
  const parts = [];
  let done = 0;
  for (const token of text.matchAll(TOKENS)) {
    const kind = TOKEN_CLASSES[token.slice(1).findIndex(Boolean)];
    parts.push(text.slice(done, token.index), element("span", kind, token[0]));
    done = token.index + token[0].length;
  }
  return [...parts, text.slice(done)];
}

const percent = (share) => (share >= NOTABLE_SHARE ? `${Math.round(100 * share)}%` : "");

function drawSource() {
  data.source.forEach((piece, position) => {
    const note = [piece.file, percent(piece.share)].filter(Boolean).join(" · ");
    const box = element("details", "", element("summary", "", piece.name, element("span", "", note)));
    box.open = position === 0 || piece.share >= 0.05;
    box.append(...piece.rows.map(sourceRow));
    foldIdleRows([...box.querySelectorAll(".source")]);
    byId("source").append(box);
  });
}

function sourceRow([number, text, line, share]) {
  const cells = [["share", percent(share)], ["at", number], ["text", text]];
  const row = element("div", "source", ...cells.map(([kind, content]) => element("span", kind, content)));
  if (line >= 0) {
    row.dataset.line = line;
    row.tabIndex = 0;
    row.setAttribute("role", "button");
    row.onclick = () => chooseFromSource(line);
    row.onkeydown = (event) => event.key === "Enter" && chooseFromSource(line);
  }
  return row;
}

// A long signature, a docstring and checks would push the lines that matter out of sight.
function foldIdleRows(rows) {
  const runs = [[]];
  for (const row of rows) {
    if (row.dataset.line) runs.push([]);
    else runs.at(-1).push(row);
  }
  for (const run of runs.filter((each) => each.length > LONGEST_IDLE_RUN)) {
    const folded = run.slice(2, -2);
    const button = element("button", "fold", `Show ${folded.length} lines that make no code themselves`);
    button.onclick = () => button.replaceWith(...folded);
    run[1].after(button);
    for (const row of folded) row.remove();
  }
}

function drawStages() {
  data.stages.forEach((stage, position) => {
    const idle = position > 0 && !stage.added && !stage.removed;
    const button = element("button", idle ? "idle" : "", element("span", "name", stage.name));
    if (stage.added) button.append(element("span", "plus", `+${stage.added}`));
    if (stage.removed) button.append(element("span", "minus", `−${stage.removed}`));
    button.dataset.stage = stage.name;
    button.onclick = () => show("ir", position);
    byId("stages").append(button);
  });
}

function drawCode() {
  const changes = byId("changes").checked;
  const rows = state.tab === "ir" ? data.stages[state.stage].rows : data[state.tab];
  const drawn = document.createDocumentFragment();
  let bannered = false;
  let inHotLoop = false;
  let lastMeaning = "";
  for (const [text, line, marks, meaning = ""] of rows) {
    if (marks.includes("-") && !changes) continue;
    const row = element("div", "row", ...(marks.includes("-") ? [text] : coloured(text)));
    inHotLoop = marks.includes("-") ? inHotLoop : marks.includes("h");
    row.style.setProperty("--hang", `${text.search(/\S/) + 6}ch`);
    row.classList.toggle("hot", inHotLoop);
    row.classList.toggle("added", changes && marks.includes("+"));
    row.classList.toggle("removed", marks.includes("-"));
    if (line >= 0) row.dataset.line = line;
    if (meaning && meaning !== lastMeaning) {
      row.append(" ".repeat(Math.max(MEANING_COLUMN - text.length, 2)), element("span", "meaning", meaning));
    }
    lastMeaning = row.title = meaning;
    if (inHotLoop && !bannered) {
      drawn.append(element("div", "banner", "Hot loop"));
      bannered = true;
    }
    drawn.append(row);
  }
  byId("code").replaceChildren(drawn);
}

function show(tab, stage = state.stage) {
  Object.assign(state, { tab, stage });
  for (const name of TABS) byId(`tab-${name}`).setAttribute("aria-selected", name === tab);
  byId("overview").hidden = tab !== "overview";
  byId("viewer").hidden = byId("tools").hidden = tab === "overview";
  byId("stages").hidden = byId("about").hidden = tab !== "ir";
  if (tab === "overview") return;
  [...byId("stages").children].forEach((button, position) => button.setAttribute("aria-current", position === stage));
  const pieces = data.stages[stage].summary.split("`");
  byId("summary").replaceChildren(...pieces.map((piece, at) => (at % 2 ? element("code", "", piece) : piece)));
  byId("code").className = tab === "assembly" ? "" : "wrapped";
  drawCode();
  byId("hot").hidden = !find(".banner");
  highlight();
  scrollToRow(bestMatch() ?? (tab === "ir" ? find(".added, .removed") : find(".banner")));
}

const find = (selector) => byId("code").querySelector(selector);
const matches = () => [...byId("code").querySelectorAll(".chosen")];

function bestMatch() {
  const best = find(".chosen.hot") ?? find(".chosen");
  state.match = matches().indexOf(best);
  return best;
}

function scrollToRow(row) {
  byId("code").scrollTo(0, row ? row.offsetTop - 80 : 0);
}

function highlight() {
  for (const row of document.querySelectorAll("[data-line]")) {
    row.classList.toggle("chosen", Number(row.dataset.line) === state.line);
  }
  const count = matches().length;
  const noun = state.tab === "assembly" ? "instruction" : "line";
  byId("matches").textContent = state.line < 0 ? "" : `${count} ${noun}${count === 1 ? "" : "s"}`;
  byId("next").hidden = count < 2;
}

function chooseFromSource(line) {
  state.line = line === state.line && state.tab !== "overview" ? -1 : line;
  if (state.tab === "overview") return show(data.assembly.some((row) => row[1] === line) ? "assembly" : "ir");
  highlight();
  if (find(".chosen")) scrollToRow(bestMatch());
}

function chooseFromCode(event) {
  const row = event.target.closest("[data-line]");
  if (!row || !getSelection().isCollapsed) return;
  state.line = Number(row.dataset.line);
  highlight();
  state.match = matches().indexOf(row);
  const origin = byId("source").querySelector(".chosen");
  if (origin) {
    origin.parentElement.open = true;
    origin.scrollIntoView({ block: "nearest" });
  }
}

// Goes to the next match that is not already in sight.
function nextMatch() {
  const rows = matches();
  const bottom = byId("code").scrollTop + byId("code").clientHeight - 20;
  state.match = Math.max(rows.findIndex((row, at) => at > state.match && row.offsetTop > bottom), 0);
  scrollToRow(rows[state.match]);
}

drawSource();
drawStages();
for (const name of TABS) byId(`tab-${name}`).onclick = () => show(name);
byId("changes").onchange = () => show("ir");
byId("code").onclick = chooseFromCode;
byId("next").onclick = nextMatch;
byId("hot").onclick = () => scrollToRow(find(".banner"));
show("overview");
