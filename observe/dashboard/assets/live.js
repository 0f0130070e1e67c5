// Keeps a page up to date. The server draws everything, and the pages work without this.

const refreshMillis = 2000;
const timeoutMillis = 30000;

const main = /** @type {HTMLElement} */ (document.getElementById("main"));
const offline = /** @type {HTMLElement} */ (document.getElementById("offline"));
const toggle = document.getElementById("live");

/**
 * Nodes that have the same identity are patched, and others replaced.
 * @param {Node} node
 * @returns {string}
 */
function identity(node) {
  return node instanceof Element ? `${node.nodeName} ${node.getAttribute("data-key")}` : node.nodeName;
}

/** The viewer's doing, which the server knows nothing of. */
const viewersOwn = ["open", "tabindex"];

/**
 * Makes a node like another in place, so that focus and scrolling survive.
 * @param {Node} node
 * @param {Node} wanted
 */
function patch(node, wanted) {
  if (node.isEqualNode(wanted)) return;
  if (!(node instanceof Element && wanted instanceof Element)) {
    node.nodeValue = wanted.nodeValue;
    return;
  }
  for (const name of node.getAttributeNames()) {
    if (!wanted.hasAttribute(name) && !viewersOwn.includes(name)) node.removeAttribute(name);
  }
  for (const { name, value } of wanted.attributes) {
    if (node.getAttribute(name) !== value) node.setAttribute(name, value);
  }
  patchChildren(node, wanted);
}

/**
 * @param {Element} parent
 * @param {Element} wanted
 */
function patchChildren(parent, wanted) {
  /** @type {Map<string, ChildNode[]>} */
  const spare = new Map();
  for (const child of parent.childNodes) spare.set(identity(child), [...(spare.get(identity(child)) ?? []), child]);
  const children = [...wanted.childNodes].map((child) => {
    const match = spare.get(identity(child))?.shift();
    if (match) patch(match, child);
    return match ?? child;
  });
  for (const unwanted of [...spare.values()].flat()) unwanted.remove();

  // To move a node takes the focus from it, so the others move round the one that has it.
  let next = parent.firstChild;
  for (const child of children) {
    if (child === next || child.contains(document.activeElement)) next = child.nextSibling;
    else parent.insertBefore(child, next);
  }
}

/**
 * If the change removes what has the focus, the nearest part around it takes it.
 * @param {() => void} change
 */
function keepingPlace(change) {
  const around = [];
  for (let part = document.activeElement; part instanceof HTMLElement; part = part.parentElement) around.push(part);
  change();
  const nearest = around.find((part) => part.isConnected);
  if (nearest && nearest !== around[0]) {
    nearest.tabIndex = -1;
    nearest.focus({ preventScroll: true });
  }
}

function isSelecting() {
  return getSelection()?.isCollapsed === false;
}

async function refresh() {
  const response = await fetch(location.href, { signal: AbortSignal.timeout(timeoutMillis) });
  const fresh = new DOMParser().parseFromString(await response.text(), "text/html");
  const wanted = fresh.getElementById("main");
  if (!wanted) throw new Error(`the answer, with status ${response.status}, is not a page`);
  if (isSelecting()) return;
  keepingPlace(() => patch(main, wanted));
  document.title = fresh.title;
}

/** @param {HTMLElement} button the switch that pauses updates, and says whether they come */
async function stayLive(button) {
  function showState() {
    let state = offline.hidden ? "Live" : "Offline";
    if (isSelecting()) state = "Held";
    if (button.ariaPressed !== "true") state = "Frozen";
    button.textContent = state;
    button.dataset.state = state;
    button.title = state === "Held" ? "The page is not updated while text is selected" : "Update this page every two seconds";
    return state;
  }
  button.addEventListener("click", () => {
    if (showState() === "Held") getSelection()?.removeAllRanges();
    else button.ariaPressed = String(button.ariaPressed !== "true");
    showState();
  });
  document.addEventListener("selectionchange", showState);
  for (showState(); main.hasAttribute("data-live"); showState()) {
    button.hidden = false;
    await new Promise((resolve) => setTimeout(resolve, refreshMillis));
    if (document.hidden || ["Held", "Frozen"].includes(showState())) continue;
    try {
      await refresh();
      offline.hidden = true;
    } catch {
      offline.hidden = false;
    }
  }
  button.hidden = true;
}

/** @param {Element} button one that follows the text to copy */
async function copy(button) {
  const code = button.previousElementSibling;
  if (!code) return;
  try {
    await navigator.clipboard.writeText(code.textContent ?? "");
    button.textContent = "Copied";
  } catch {
    getSelection()?.selectAllChildren(code); // There is no clipboard without TLS.
  }
}

document.addEventListener("click", ({ target }) => {
  if (target instanceof Element && target.matches("[data-copy]")) void copy(target);
});

// The second click of two may land on a page that the first has opened, and nobody has read.
document.addEventListener("click", (event) => {
  if (event.detail > 1 && event.target instanceof Element && event.target.matches("form[method=post] button")) event.preventDefault();
});

// A second request could reach another replica, which knows nothing of the first.
document.addEventListener("submit", ({ submitter }) => {
  if (submitter?.matches("#confirm, #retry")) submitter.toggleAttribute("disabled", true);
});

// A page that the back button brings out of the browser's memory has an old count.
addEventListener("pageshow", ({ persisted }) => {
  if (persisted && document.querySelector("#confirm, #retry")) location.reload();
});

// The notice of a repair is shown once, not after every reload.
const address = new URL(location.href);
if (address.searchParams.has("done")) {
  for (const name of ["done", "count", "left", "note"]) address.searchParams.delete(name);
  history.replaceState(null, "", address);
}

if (toggle) void stayLive(toggle);
