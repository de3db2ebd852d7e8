// Building elements. Text always goes in as text, never as markup.

const COLOURS = [
  "#67d4e9",
  "#e9c967",
  "#c98af0",
  "#67e97d",
  "#f27fb6",
  "#7d9ff2",
  "#ee8e5a",
  "#b9e04f",
  "#35b39c",
  "#f0605d",
  "#b99f7c",
];

let busy = 0;

export function $(id) {
  return document.getElementById(id);
}

export function element(tag, { dataset = {}, style = {}, ...properties } = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  Object.assign(made.dataset, dataset);
  for (const [name, value] of Object.entries(style)) made.style.setProperty(name, value);
  made.append(...children.filter((child) => child || child === 0));
  return made;
}

export function svg(tag, attributes, ...children) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children);
  return made;
}

// Leaves a node alone if its text is right already, so that a click on it is never lost.
export function setText(node, text) {
  if (node.textContent !== String(text)) node.textContent = text;
}

// A polyp keeps its colour as long as it lasts. What the reader has not kept has none.
export function colourOf(group) {
  return group > 0 ? { "--colour": COLOURS[(group - 1) % COLOURS.length] } : {};
}

// Marks the page as busy while `work` runs, which shows in the pointer.
export async function whileBusy(work) {
  document.body.ariaBusy = String(++busy > 0);
  try {
    return await work();
  } finally {
    document.body.ariaBusy = String(--busy > 0);
  }
}

// Asks before something that Undo cannot take back. Gives whether the reader agreed.
export function confirmed(question, label) {
  const dialog = $("confirm");
  setText($("confirm-question"), question);
  setText($("confirm-yes"), label);
  $("confirm-yes").onclick = () => dialog.close("yes");
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => (dialog.onclose = () => resolve(dialog.returnValue === "yes")));
}

export function plural(number, noun) {
  const ending = noun.endsWith("x") ? "es" : "s";
  return `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : ending}`;
}

export function listed(...texts) {
  return texts.filter(Boolean).join(" · ");
}
