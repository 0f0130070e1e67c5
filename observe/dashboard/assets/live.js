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
    if (!wanted.hasAttribute(name)) node.removeAttribute(name);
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
  let next = parent.firstChild;
  for (const child of [...wanted.childNodes]) {
    // Only an element is sought further on: text would match any later space.
    let match = next;
    while (match && identity(match) !== identity(child)) {
      match = child instanceof Element ? match.nextSibling : null;
    }
    if (!match) {
      parent.insertBefore(child, next);
      continue;
    }
    removeUntil(next, match);
    patch(match, child);
    next = match.nextSibling;
  }
  removeUntil(next, null);
}

/**
 * @param {ChildNode | null} node
 * @param {ChildNode | null} end
 */
function removeUntil(node, end) {
  while (node && node !== end) {
    const following = node.nextSibling;
    node.remove();
    node = following;
  }
}

async function refresh() {
  const response = await fetch(location.href, { signal: AbortSignal.timeout(timeoutMillis) });
  const fresh = new DOMParser().parseFromString(await response.text(), "text/html");
  const wanted = fresh.getElementById("main");
  if (!wanted) throw new Error(`the answer, with status ${response.status}, is not a page`);
  patch(main, wanted);
  document.title = fresh.title;
}

/** @returns {boolean} whether an update is welcome now */
function watching() {
  const selecting = getSelection()?.isCollapsed === false;
  return !document.hidden && !selecting && toggle?.ariaPressed === "true";
}

/** @param {HTMLElement} button the switch that pauses updates */
async function stayLive(button) {
  button.addEventListener("click", () => {
    const live = button.ariaPressed !== "true";
    button.ariaPressed = String(live);
    button.textContent = live ? "Live" : "Frozen";
  });
  while (main.hasAttribute("data-live")) {
    button.hidden = false;
    await new Promise((resolve) => setTimeout(resolve, refreshMillis));
    if (!watching()) continue;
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
