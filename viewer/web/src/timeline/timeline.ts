// The timeline panel: it holds the view, draws it, and fetches what that needs.

import { eventLane } from "../data/lanes";
import type { Found, Run } from "../data/run";
import { el, fill, refill, surface } from "../dom";
import { replaceAddress } from "../memory";
import { count, counted, duration, tick } from "../words";
import { paintArrows } from "./arrows";
import { AXIS_HEIGHT, MAP_HEIGHT, origin, paintAxis, waitingOverTime } from "./axis";
import type { Controls } from "./controls";
import { listen } from "./input";
import { labels } from "./labels";
import { paintBackground, paintForeground, paintMarks } from "./paint";
import { Raster } from "./raster";
import { Rows, isStackOpen, stackKey } from "./rows";
import { Scene } from "./scene";
import { Selection } from "./selection";
import { Toolbar } from "./toolbar";
import { type View, around, toAddress, wholeRun, within } from "./view";

const HELP =
  "Wheel or W S: zoom · drag or A D: pan · Shift+drag: totals · F: fit the selection · 0: whole run · click a rank to open it";
const CUT_OFF =
  "The server does not answer, so nothing new can be shown. Start “rankscope view” again, and open the address that it prints.";
const RETRY_MS = 2000;

export class Timeline implements Controls {
  readonly element: HTMLElement;
  view: View;
  /** While a span is being dragged out, its totals are not asked for. */
  isSelecting = false;

  private rows: Rows;
  /** The run's layout that the rows were made from. */
  private layout = 0;
  private readonly waiting: number[];
  private readonly raster = new Raster();
  private readonly selection = new Selection(this);
  private readonly toolbar: Toolbar;
  private readonly canvas = el("canvas", { className: "slices", ariaLabel: "Timeline", tabIndex: 0 });
  private readonly axis = el("canvas", { className: "axis", height: MAP_HEIGHT + AXIS_HEIGHT });
  private readonly corner = el("div", "corner");
  private readonly labels = el("div", "labels");
  /** As high as all the rows. The canvas is only as high as the screen, and stays on it. */
  private readonly track = el("div", "track", this.canvas);
  private readonly scroller = el("div", "scroller", this.labels, this.track);
  private readonly outage = el("p", { className: "alarm", role: "alert", hidden: true }, CUT_OFF);
  private readonly status = el("span", { className: "notice", role: "status" });

  private isFrameDue = false;
  private isLoading = false;
  private tasks = 0;
  private message = "";
  /**
   * Where to scroll. Until all that was asked for has come, rows may be corrected and the details may grow, so it
   * is asked at every frame. It ends sooner if the reader scrolls.
   */
  private goal: (() => number) | undefined;
  private scrolledTo: number | undefined;
  /** What the labels were last made from. */
  private labelled = "";

  constructor(readonly run: Run) {
    this.view = wholeRun(run);
    this.rows = new Rows(run, this.view);
    this.waiting = waitingOverTime(run.content);
    this.toolbar = new Toolbar(this);
    const head = el("div", "head", this.corner, this.axis);
    const foot = el("div", "foot", this.status, el("span", "help", HELP));
    this.element = el(
      "main",
      "timeline",
      this.outage,
      this.toolbar.element,
      this.toolbar.banner,
      head,
      this.scroller,
      this.selection.element,
      foot,
    );
    listen(this, this.canvas, this.axis, this.scroller);
    new ResizeObserver(() => this.redraw()).observe(this.scroller);
    this.scroller.onscroll = () => this.noteScroll();
  }

  /** Shows a view that came from the address. */
  show(view: View): void {
    this.change(view);
    this.aim(() => (view.top === null ? 0 : (this.rows.of(view.top)?.y ?? 0) + view.above));
  }

  change(part: Partial<View>): void {
    this.view = { ...this.view, ...part };
    this.message = "";
    if (["open", "only", "flipped", "counters"].some((it) => it in part)) this.layOut();
    this.toolbar.update();
    this.publish();
  }

  /** Brings a rank, or one of its lanes, into sight. */
  scrollTo(rank: number, lane?: number): void {
    const { only } = this.view;
    if (only && !only.includes(rank)) this.change({ only: [...only, rank] });
    this.aim(() => {
      const { y = 0, height = 0 } = this.rows.of(rank, (it) => it.lane === lane) ?? {};
      const { scrollTop, clientHeight } = this.scroller;
      return y < scrollTop || y + height > scrollTop + clientHeight * 0.8 ? y - clientHeight / 3 : scrollTop;
    });
  }

  /** The same, and opens it. */
  reveal(rank: number, lane?: number): void {
    const [own, flipped] = [this.run.rank(rank), new Set(this.view.flipped)];
    const stack = own && lane !== undefined ? eventLane(own, lane)?.stack : undefined;
    if (stack && !isStackOpen(this.view, rank, stack.thread) && !flipped.delete(stackKey(rank, stack.thread)))
      flipped.add(stackKey(rank, stack.thread));
    this.change({ open: new Set([...this.view.open, rank]), flipped });
    this.scrollTo(rank, lane);
  }

  /** Keeps the zoom if the event can be seen at it. */
  select({ rank, lane, start, end }: Found): void {
    const [length, middle] = [this.view.to - this.view.from, (start + end) / 2];
    const fits = end - start > length / 100 && end - start < length;
    const time = fits
      ? within(this.run, middle - length / 2, middle + length / 2)
      : around(this.run, start, end, 2);
    this.change({ ...time, selected: { rank, lane, start }, span: null });
    this.reveal(rank, lane);
  }

  /** Multiplies the time in view, around a pixel or else the middle. */
  zoom(factor: number, x?: number): void {
    const { from, to } = this.view;
    const pivot = x === undefined ? (from + to) / 2 : this.scene().time(x);
    this.change(within(this.run, pivot - (pivot - from) * factor, pivot + (to - pivot) * factor));
  }

  zoomToSelection(): void {
    const [{ span }, slice] = [this.view, this.selection.hit?.slice];
    if (span) this.change(around(this.run, span.from, span.to, 0.05));
    else if (slice) this.change(around(this.run, slice.start, slice.end, 0.5));
  }

  /** Says something until the view next changes. */
  say(message: string): void {
    this.message = message;
    this.redraw();
  }

  /** The panel counts as busy until the task is done, and shows why if it fails. */
  during(task: Promise<unknown>): void {
    this.tasks++;
    this.element.ariaBusy = "true";
    void task
      .catch((error: unknown) => {
        if (!this.run.isCutOff) this.message = error instanceof Error ? error.message : String(error);
      })
      .then(() => {
        this.tasks--;
        this.redraw();
      });
  }

  scene(): Scene {
    const { scrollTop, clientWidth, clientHeight } = this.scroller;
    const width = Math.max(clientWidth - this.labels.offsetWidth, 1);
    return new Scene(this.run, this.view, this.rows, Math.round(scrollTop), width, Math.max(clientHeight, 1));
  }

  redraw(): void {
    this.element.ariaBusy = "true";
    if (this.isFrameDue) return;
    this.isFrameDue = true;
    requestAnimationFrame(() => {
      this.isFrameDue = false;
      if (this.element.isConnected) this.draw();
      this.element.ariaBusy = String(this.tasks > 0);
    });
  }

  /** At once. */
  draw(): void {
    if (this.layout !== this.run.layout) this.layOut();
    this.labels.style.height = this.track.style.height = `${this.rows.height}px`;
    // These may change the height that is left for the rows.
    this.outage.hidden = !this.run.isCutOff;
    this.selection.update(this.scene());
    if (this.goal) {
      this.scroller.scrollTop = this.goal();
      this.scrolledTo = this.scroller.scrollTop;
    }
    const scene = this.scene();
    const hasAsked = this.load(scene);
    if (this.tasks === 0) this.goal = undefined;
    paintAxis(surface(this.axis, scene.width, MAP_HEIGHT + AXIS_HEIGHT), scene, this.waiting);
    const context = surface(this.canvas, scene.width, scene.height);
    paintBackground(context, scene);
    context.drawImage(this.raster.draw(scene), 0, 0);
    paintForeground(context, scene);
    const isCrowded = paintArrows(context, scene, this.selection.hit, this.selection.partner);
    paintMarks(context, scene, this.selection.hit);

    const zero = origin(this.view);
    const scale = zero ? `from ${tick(zero)}` : `${duration(this.view.to - this.view.from)} in view`;
    fill(this.corner, el("div", "", "waiting over the whole run"), el("div", "", scale));
    this.status.textContent = this.message || this.notice(scene, hasAsked, isCrowded);
    const key = `${scene.scroll} ${scene.height}`;
    if (this.labelled !== key) refill(this.labels, ...labels(this, scene));
    this.labelled = key;
  }

  private layOut(): void {
    [this.rows, this.layout, this.labelled] = [new Rows(this.run, this.view), this.run.layout, ""];
  }

  private aim(goal: () => number): void {
    [this.goal, this.scrolledTo] = [goal, undefined];
    this.redraw();
  }

  private noteScroll(): void {
    const { scrollTop, scrollHeight, clientHeight } = this.scroller;
    // When the rows get more room, the browser scrolls back by itself.
    if (Math.abs(scrollTop - Math.min(this.scrolledTo ?? scrollTop, scrollHeight - clientHeight)) > 1)
      this.goal = undefined;
    const top = scrollTop > 0 ? (this.rows.between(scrollTop, scrollTop + 50)[0]?.rank.rank ?? null) : null;
    this.view = { ...this.view, top, above: Math.round(scrollTop) - (this.rows.of(top ?? -1)?.y ?? 0) };
    this.publish();
  }

  private publish(): void {
    if (this.element.isConnected) replaceAddress(toAddress(this.run, this.view));
    this.redraw();
  }

  /** One request at a time: its answer brings another frame, which asks for what is in view by then. */
  private load(scene: Scene): boolean {
    if (this.isLoading) return true;
    const loading = this.run.load(scene.shown(), this.view.from, this.view.to, scene.width);
    if (!loading) return false;
    this.isLoading = true;
    const succeed = () => {
      this.isLoading = false;
    };
    const fail = (error: unknown) => {
      setTimeout(() => {
        this.isLoading = false;
        this.redraw();
      }, RETRY_MS);
      throw error;
    };
    this.during(loading.then(succeed, fail));
    return true;
  }

  private notice(scene: Scene, hasAsked: boolean, isCrowded: boolean): string {
    const { span } = this.view;
    if (this.isSelecting && span) return `${duration(span.to - span.from)} selected`;
    if (hasAsked) return this.run.isCutOff ? "" : "Loading…";
    const segments = scene.shown().flatMap(({ rank }) => scene.segments(rank));
    const coarsest = Math.max(0, ...segments.map(({ chunk }) => chunk.header.resolution));
    const { extent, ranks, ranks_captured } = this.run.content;
    const isSample = ranks.length < ranks_captured && !this.view.only;
    const limits = [
      ...(isSample ? [`has ${count(ranks.length)} of ${counted(ranks_captured, "rank")}`] : []),
      ...(coarsest > 3 * scene.nsPerPixel ? [`folds events under ${duration(coarsest)} here`] : []),
    ];
    if (extent === "overview" && limits.length > 0)
      return `This file ${limits.join(" and ")}. “rankscope view” shows all.`;
    if (this.rows.all.length === 0) return "No rank was captured.";
    return isCrowded ? "Zoom in for arrows." : "";
  }
}
