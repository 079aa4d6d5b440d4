// The panel under the timeline, about the selected event or span.

import { isLaunch } from "../data/lanes";
import type { Found, Position } from "../data/run";
import { type Child, button, el, refill } from "../dom";
import { inNewEntry } from "../memory";
import { duration, fitted } from "../words";
import type { Controls } from "./controls";
import { describeEvent, describeTotals, spanTitle } from "./details";
import type { Hit, Scene } from "./scene";
import type { Span } from "./view";

/** By another tool's clocks, GPU work may begin a little before its launch. */
const SKEW_NS = 1_000_000;

export class Selection {
  readonly element = el("section", { className: "details", ariaLabel: "Selection" });
  /** It stays when its chunk is no longer at hand. */
  hit: Hit | undefined;
  /** The call that launched it, or the work that it launched. */
  partner: Found | null = null;
  private selected: Position | null = null;
  /** What the panel was last made from. */
  private subject: Hit | Span | undefined;

  constructor(private readonly timeline: Controls) {}

  update(scene: Scene): void {
    const { selected, span } = scene.view;
    const isNew = selected !== this.selected;
    if (isNew) [this.selected, this.hit, this.partner] = [selected, undefined, null];
    this.hit ??= selected ? scene.resolve(selected) : undefined;
    // It may be folded at this zoom, or off the screen.
    const loading = isNew && selected && !this.hit && scene.run.loadMoment(selected.rank, selected.start);
    if (loading) this.timeline.during(loading);

    const subject = this.timeline.isSelecting ? undefined : (span ?? this.hit);
    if (subject === this.subject) return;
    this.subject = subject;
    if (!subject) refill(this.element);
    else if ("slice" in subject) this.showEvent(scene, subject);
    else this.showSpan(subject);
  }

  private showEvent(scene: Scene, hit: Hit): void {
    const [{ run }, { rank, lane, slice }, description] = [this.timeline, hit, describeEvent(scene, hit)];
    this.show(...description);
    if (slice.correlation === 0 || !(lane.isOnGpu || isLaunch(lane))) return;
    const wanted = lane.isOnGpu ? { launch: slice.correlation } : { work: slice.correlation };
    const from = { rank: -1, lane: 0, start: lane.isOnGpu ? slice.start + SKEW_NS : slice.start - SKEW_NS };
    const link = (found: Found) => {
      const apart = `${duration(Math.abs(found.start - slice.start))} ${found.start < slice.start ? "earlier" : "later"}`;
      const follow = () => inNewEntry(() => this.timeline.select(found));
      const label = `${lane.isOnGpu ? "Launched by" : "Launches"} ${fitted(found.name, 50)}, ${apart}`;
      return el("button", { className: "partner", name: "partner", onclick: follow }, label);
    };
    const lookUp = async () => {
      const found = await run.find([rank.rank], wanted, from, lane.isOnGpu);
      if (this.subject !== hit) return;
      this.partner = found;
      const where = run.content.extent === "overview" ? "is not in this file" : "was not recorded";
      const [title, ...rest] = description;
      this.show(
        title,
        found ? link(found) : lane.isOnGpu && el("p", "about", `Its launch ${where}.`),
        ...rest,
      );
    };
    this.timeline.during(lookUp());
  }

  private showSpan(span: Span): void {
    const { run } = this.timeline;
    const show = (content: Child) =>
      this.subject === span ? this.show(spanTitle(span), content) : undefined;
    const fail = (error: unknown) => {
      show(button("Try again", () => this.showSpan(span)));
      throw error;
    };
    show(el("p", "", "Adding up…"));
    this.timeline.during(
      run.totals(span.ranks, span.from, span.to).then((it) => show(describeTotals(run, span, it)), fail),
    );
  }

  private show(...content: Child[]): void {
    const { timeline } = this;
    const close = button("×", () => timeline.change({ selected: null, span: null }), "Close (Esc)");
    refill(
      this.element,
      el(
        "div",
        "actions",
        button("Zoom to it", () => timeline.zoomToSelection(), "F"),
        close,
      ),
      ...content,
    );
  }
}
