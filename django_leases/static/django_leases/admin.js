// Keeps #live current, and ticks every box at once. The pages work without it.
"use strict";
{
  const EVERY_MS = 3000;
  const FOCUSABLE = "a[href], button, input, summary";
  const liveSwitch = document.querySelector("#live-switch input");
  const stale = document.getElementById("live-stale");
  const selectAll = document.getElementById("select-all");
  let pressed = false;
  let movedAt = -Infinity;

  const identity = (element) =>
    element.getAttribute("formaction") ?? element.getAttribute("href") ?? element.parentElement?.id;

  // Rows must not move under a hand that is about to press a button, or is selecting text.
  const inUse = (live) =>
    pressed ||
    (live.querySelector("button:hover") && performance.now() - movedAt < 5000) ||
    (!getSelection().isCollapsed && live.contains(getSelection().anchorNode));

  function replace(live, fresh) {
    const alike = (element) => [...live.querySelectorAll(FOCUSABLE)].filter((e) => identity(e) === identity(element));
    const focused = live.contains(document.activeElement) ? document.activeElement : null;
    const place = focused && alike(focused).indexOf(focused);
    for (const details of live.querySelectorAll("details[id]")) {
      fresh.querySelector(`#${details.id}`)?.toggleAttribute("open", details.open);
    }
    live.replaceChildren(...fresh.childNodes);
    if (focused) alike(focused)[place]?.focus({ preventScroll: true });
  }

  async function refresh(live) {
    if (liveSwitch.checked && !document.hidden && !inUse(live)) {
      try {
        const response = await fetch(location.href, { signal: AbortSignal.timeout(15000) });
        const page = new DOMParser().parseFromString(await response.text(), "text/html");
        if (!response.ok || !page.querySelector(".leases")) throw new Error(response.statusText);
        const fresh = page.getElementById("live");
        if (!fresh) return location.reload(); // the action has finished, or is gone
        if (liveSwitch.checked && !inUse(live)) replace(live, fresh);
        stale.hidden = true;
      } catch {
        stale.hidden = false;
      }
    }
    setTimeout(refresh, EVERY_MS, live);
  }

  const live = document.getElementById("live");
  if (live) {
    liveSwitch.parentElement.hidden = false;
    addEventListener("pointermove", () => (movedAt = performance.now()));
    for (const type of ["pointerdown", "pointerup", "pointercancel", "contextmenu"]) {
      addEventListener(type, () => (pressed = type === "pointerdown"));
    }
    setTimeout(refresh, EVERY_MS, live);
  }

  if (selectAll) {
    selectAll.hidden = false;
    selectAll.addEventListener("change", () => {
      for (const box of document.getElementsByName("selected")) box.checked = selectAll.checked;
    });
  }
}
