// Decides when the console is drawn again.

const STILL_MS = 500;
const LONGEST_WAIT_MS = 3000;

let draw = () => {};
let isDue = false;
let aimedAt = -Infinity;
let timer = 0;

/** @param {() => void} drawAll */
export function drawWith(drawAll) {
  draw = drawAll;
  for (const type of ["pointermove", "pointerdown"]) {
    addEventListener(type, ({ target }) => {
      if (target instanceof Element && target.closest("td.actions, td.tick")) aimedAt = performance.now();
    });
  }
}

/** For what the operator has done. Resolves once it is drawn. */
export async function redraw() {
  isDue = true;
  await Promise.resolve();
  if (!isDue) return;
  isDue = false;
  draw();
}

/** For news from the broker. It waits while the pointer closes in on a row's button, so that the row stays under it. */
export function redrawWhenStill() {
  const deadline = performance.now() + LONGEST_WAIT_MS;
  function check() {
    const wait = Math.min(aimedAt + STILL_MS, deadline) - performance.now();
    timer = wait > 0 ? setTimeout(check, wait) : 0;
    if (!timer) redraw();
  }
  if (!timer) check();
}

/** Has the page ask the broker again now. */
export const refreshNow = () => dispatchEvent(new Event("refresh"));
