// Pan and zoom, by mouse, trackpad, touch and keys.

const [MIN_SCALE, MAX_SCALE, FIT_SCALE] = [0.1, 2.5, 1.15];
const [READABLE_SCALE, COMFORTABLE_SCALE] = [0.58, 0.85];
const MARGIN = { x: 32, y: 60 };
const DRAG_THRESHOLD = 4;

class Viewport {
  x = 0;
  y = 0;
  scale = 1;
  #pointers = new Map();

  constructor(frame, world) {
    Object.assign(this, { frame, world });
    frame.addEventListener("wheel", (event) => this.#wheel(event), { passive: false });
    frame.addEventListener("pointerdown", (event) => event.button === 0 && this.#pointers.set(event.pointerId, event));
    addEventListener("pointermove", (event) => this.#drag(event));
    for (const type of ["pointerup", "pointercancel"]) {
      addEventListener(type, (event) => {
        this.#pointers.delete(event.pointerId);
        if (!this.#pointers.size) frame.classList.remove("dragging");
      });
    }
  }

  pan(right, down) {
    this.x += right;
    this.y += down;
    this.world.style.transform = `translate(${this.x}px, ${this.y}px) scale(${this.scale})`;
  }

  /** The point at `x` and `y` in the frame stays where it is. */
  zoom(factor, x = this.frame.clientWidth / 2, y = this.frame.clientHeight / 2) {
    const scale = Math.min(MAX_SCALE, Math.max(MIN_SCALE, this.scale * factor));
    const change = 1 - scale / this.scale;
    this.scale = scale;
    this.pan((x - this.x) * change, (y - this.y) * change);
  }

  /** Shows all the boxes or, if they could not be read then, what is around `focus`. */
  fit(boxes, focus = null) {
    if (!boxes.length) return;
    const axes = this.#extents(boxes);
    const scales = axes.map(({ axis, room, from, to }) => (room - 2 * MARGIN[axis]) / (to - from));
    const scale = Math.min(FIT_SCALE, ...scales);
    this.scale = focus && scale < READABLE_SCALE ? COMFORTABLE_SCALE : Math.max(MIN_SCALE, scale);
    for (const { axis, size, room, from, to } of axes) {
      const half = (room / 2 - MARGIN[axis]) / this.scale;
      const fits = !focus || to - from <= 2 * half + 1;
      const centre = fits ? (from + to) / 2 : Math.min(Math.max(focus[axis] + focus[size] / 2, from + half), to - half);
      this[axis] = room / 2 - centre * this.scale;
    }
    this.pan(0, 0);
  }

  /** Glides just far enough for all the boxes to be seen, along each axis on which they can be. */
  bringIn(boxes) {
    const before = this.world.style.transform;
    const shifts = this.#extents(boxes).map(({ axis, room, from, to }) => {
      const [start, end] = [from, to].map((edge) => this[axis] + edge * this.scale);
      const [first, last] = [MARGIN[axis], room - MARGIN[axis]];
      return end - start > last - first ? 0 : Math.max(0, first - start) + Math.min(0, last - end);
    });
    this.pan(...shifts);
    if (!shifts.some(Boolean) || matchMedia("(prefers-reduced-motion)").matches) return;
    this.world.animate({ transform: [before, this.world.style.transform] }, { duration: 250, easing: "ease-out" });
  }

  /** Pans just far enough for an element to be seen. */
  reveal(node) {
    const [inner, outer] = [node.getBoundingClientRect(), this.frame.getBoundingClientRect()];
    const shift = (from, to, margin) =>
      inner[from] < outer[from]
        ? outer[from] + margin - inner[from]
        : inner[to] > outer[to]
          ? outer[to] - margin - inner[to]
          : 0;
    this.pan(shift("left", "right", MARGIN.x), shift("top", "bottom", MARGIN.y));
  }

  #extents(boxes) {
    return [
      ["x", "width", this.frame.clientWidth],
      ["y", "height", this.frame.clientHeight],
    ].map(([axis, size, room]) => ({
      axis,
      size,
      room,
      from: Math.min(...boxes.map((box) => box[axis])),
      to: Math.max(...boxes.map((box) => box[axis] + box[size])),
    }));
  }

  #zoomAt(factor, { clientX, clientY }) {
    const { left, top } = this.frame.getBoundingClientRect();
    this.zoom(factor, clientX - left, clientY - top);
  }

  #wheel(event) {
    event.preventDefault();
    const pixels = event.deltaY * (event.deltaMode ? 30 : 1);
    // A trackpad's pinch comes as a wheel with Ctrl, in much smaller steps.
    const speed = event.ctrlKey && Math.abs(pixels) < 50 ? 0.01 : 0.0015;
    if (Math.abs(event.deltaX) > Math.abs(event.deltaY)) this.pan(-event.deltaX, 0);
    else this.#zoomAt(Math.exp(-pixels * speed), event);
  }

  #drag(event) {
    const last = this.#pointers.get(event.pointerId);
    if (!last) return;
    const distance = (a, b) => Math.hypot(a.clientX - b.clientX, a.clientY - b.clientY);
    if (!this.frame.classList.contains("dragging") && distance(event, last) < DRAG_THRESHOLD) return;
    // With the pointer captured, a drag that began on a card does not end as a click on it.
    this.frame.setPointerCapture(event.pointerId);
    this.frame.classList.add("dragging");
    this.#pointers.set(event.pointerId, event);
    const other = [...this.#pointers.values()].find((pointer) => pointer !== event);
    if (other) this.#zoomAt(distance(event, other) / (distance(last, other) || 1), other);
    else this.pan(event.clientX - last.clientX, event.clientY - last.clientY);
  }
}
