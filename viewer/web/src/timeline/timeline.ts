// The timeline panel: it holds the view, draws it, and fetches what that needs.

import { eventLanes, isMessagePassing } from "../data/lanes";
import type { Run } from "../data/run";
import { type Child, button, el, fill, surface } from "../dom";
import type { Hue } from "../theme";
import { legend } from "../widgets/legend";
import { count, counted, duration, tick } from "../words";
import { paintArrows } from "./arrows";
import { AXIS_HEIGHT, MAP_HEIGHT, origin, paintAxis, waitingOverTime } from "./axis";
import type { Controls } from "./controls";
import { describeEvent, describeTotals, spanTitle } from "./details";
import { listen } from "./input";
import { labels } from "./labels";
import { paintBackground, paintForeground, paintMarks } from "./paint";
import { Raster, hueOf } from "./raster";
import { Rows } from "./rows";
import { type Hit, Scene } from "./scene";
import { Search } from "./search";
import { type View, around, toAddress, wholeRun } from "./view";

const HELP =
  "Wheel or W S: zoom · drag or A D: pan · Shift+drag: totals · F: fit the selection · 0: whole run · click a rank to open it";
const MEANINGS: [Hue, string][] = [
  ["compute", "compute"],
  ["waiting", "waiting"],
  ["transfer", "transfer"],
  ["copy", "copy"],
  ["launch", "CUDA call"],
  ["range", "range"],
];
/** Browsers refuse to change the address many times a second. */
const ADDRESS_DELAY_MS = 150;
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
  private readonly search = new Search(this);
  private readonly canvas = el("canvas", { className: "slices", ariaLabel: "Timeline" });
  private readonly axis = el("canvas", "axis");
  private readonly corner = el("div", "corner");
  private readonly labels = el("div", "labels");
  /** As high as all the rows. The canvas is only as high as the screen, and stays on it. */
  private readonly track = el("div", "track", this.canvas);
  private readonly scroller = el("div", "scroller", this.labels, this.track);
  private readonly banner = el("div", "banner");
  private readonly details = el("section", { className: "details", ariaLabel: "Selection" });
  private readonly status = el("span", { className: "notice", role: "status" });
  private readonly switches = new Map<"path" | "arrows" | "counters", HTMLInputElement>();

  private isFrameDue = false;
  private isLoading = false;
  private tasks = 0;
  private message = "";
  private addressTimer = 0;
  /** Where to scroll once the rows have their height. */
  private pendingScroll: number | undefined;
  /** What the parts that are elements were last made from. */
  private made: { labels?: string; details?: unknown } = {};
  /** The selected event stays described when its chunk is no longer at hand. */
  private selection: { of: View["selected"]; hit: Hit | undefined } = { of: null, hit: undefined };

  constructor(readonly run: Run) {
    this.view = wholeRun(run);
    this.rows = new Rows(run, this.view);
    this.waiting = waitingOverTime(run.content);
    const head = el("div", "head", this.corner, this.axis);
    const foot = el("div", "foot", this.status, el("span", "help", HELP));
    this.element = el(
      "main",
      "timeline",
      this.toolbar(),
      this.banner,
      head,
      this.scroller,
      this.details,
      foot,
    );
    listen(this, this.canvas, this.axis, this.scroller);
    new ResizeObserver(() => this.redraw()).observe(this.scroller);
    this.scroller.onscroll = () => {
      const { scrollTop } = this.scroller;
      this.change({
        top: scrollTop > 0 ? (this.rows.between(scrollTop, scrollTop + 50)[0]?.rank.rank ?? null) : null,
      });
    };
  }

  /** Shows a view that came from the address. */
  show(view: View): void {
    this.made = {};
    this.change(view);
    this.pendingScroll = Math.max(0, (this.rows.of(view.top ?? -1)?.y ?? 0) - 16);
  }

  change(part: Partial<View>): void {
    this.view = { ...this.view, ...part };
    this.message = "";
    if ("open" in part || "only" in part || "counters" in part) {
      this.rows = new Rows(this.run, this.view);
      delete this.made.labels;
      this.fillBanner();
    }
    if ("search" in part) this.search.show(this.view.search);
    for (const [name, input] of this.switches) input.checked = this.view[name];
    clearTimeout(this.addressTimer);
    const [address, { hash }] = [toAddress(this.run, this.view), location];
    this.addressTimer = setTimeout(() => {
      if (location.hash === hash && this.element.isConnected) history.replaceState(null, "", address);
    }, ADDRESS_DELAY_MS);
    this.redraw();
  }

  /** Opens a rank, and scrolls to it or to one of its lanes. */
  reveal(rank: number, lane?: number): void {
    const { only, open } = this.view;
    this.change({ open: new Set([...open, rank]), only: only && [...new Set([...only, rank])] });
    const { y = 0 } = this.rows.of(rank, (it) => it.lane === lane) ?? {};
    const { scroll, height } = this.scene();
    if (y < scroll || y > scroll + height * 0.6) this.pendingScroll = Math.max(0, y - height / 3);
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
      .catch((error: unknown) => (this.message = error instanceof Error ? error.message : String(error)))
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
      if (this.element.isConnected) this.frame();
      this.element.ariaBusy = String(this.tasks > 0);
    });
  }

  private frame(): void {
    if (this.layout !== this.run.layout) {
      [this.rows, this.layout] = [new Rows(this.run, this.view), this.run.layout];
      delete this.made.labels;
    }
    this.labels.style.height = this.track.style.height = `${this.rows.height}px`;
    if (this.pendingScroll !== undefined) this.scroller.scrollTop = this.pendingScroll;
    this.pendingScroll = undefined;
    // This may change the height that is left for the rows.
    this.fillDetails(this.scene());
    const scene = this.scene();
    const hasAsked = this.load(scene);
    paintAxis(surface(this.axis, scene.width, MAP_HEIGHT + AXIS_HEIGHT), scene, this.waiting);
    const context = surface(this.canvas, scene.width, scene.height);
    paintBackground(context, scene);
    context.drawImage(this.raster.draw(scene), 0, 0);
    paintForeground(context, scene);
    const isCrowded = paintArrows(context, scene, this.selection.hit);
    paintMarks(context, scene, this.selection.hit);

    const zero = origin(this.view);
    const scale = zero ? `from ${tick(zero)}` : `${duration(this.view.to - this.view.from)} in view`;
    fill(this.corner, el("div", "", "waiting over the whole run"), el("div", "", scale));
    this.status.textContent = this.message || (hasAsked ? "Loading…" : this.notice(scene, isCrowded));
    const key = `${scene.scroll} ${scene.height}`;
    if (this.made.labels !== key) fill(this.labels, ...labels(scene, (rank) => this.toggle(rank)));
    this.made.labels = key;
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
        this.say("");
      }, RETRY_MS);
      throw error;
    };
    this.during(loading.then(succeed, fail));
    return true;
  }

  private notice(scene: Scene, isCrowded: boolean): string {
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

  private fillDetails(scene: Scene): void {
    const { selected, span } = this.view;
    if (this.selection.of !== selected || !this.selection.hit) {
      this.selection = { of: selected, hit: selected ? scene.resolve(selected) : undefined };
    }
    const subject = this.isSelecting ? undefined : (span ?? this.selection.hit);
    if (this.isSelecting && span) this.message = `${duration(span.to - span.from)} selected`;
    if (subject === this.made.details && "details" in this.made) return;
    this.made.details = subject;
    const show = (...content: Child[]) => {
      const close = button("×", () => this.change({ selected: null, span: null }), "Close (Esc)");
      fill(
        this.details,
        el(
          "div",
          "actions",
          button("Zoom to it", () => this.zoomToSelection(), "F"),
          close,
        ),
        ...content,
      );
    };
    if (!subject) {
      fill(this.details);
    } else if ("slice" in subject) {
      show(...describeEvent(scene, subject));
    } else {
      show(spanTitle(subject), el("p", "", "Adding up…"));
      const totals = this.run.totals(subject.ranks, subject.from, subject.to).then((totals) => {
        if (this.made.details === subject)
          show(spanTitle(subject), describeTotals(this.run, subject, totals));
      });
      this.during(totals);
    }
  }

  private fillBanner(): void {
    const { only, finding } = this.view;
    const text = this.run.content.report.findings[(finding ?? 0) - 1]?.text;
    const showAll = () => {
      this.change({ only: null });
      if (only?.[0] !== undefined) this.reveal(only[0]);
    };
    fill(
      this.banner,
      text !== undefined &&
        el("p", { className: "lines", title: text }, el("b", "", `Finding ${finding ?? 0}. `), text),
      only &&
        button(only.length < this.run.content.ranks.length ? "Show all ranks" : "Order by node", showAll),
    );
  }

  private toggle(rank: number): void {
    const open = new Set(this.view.open);
    if (!open.delete(rank)) open.add(rank);
    this.change({ open });
  }

  private toolbar(): HTMLElement {
    const { ranks, gpus, span_names } = this.run.content;
    const toggle = (name: "path" | "arrows" | "counters", label: string) => {
      const input = el("input", { type: "checkbox", onchange: () => this.change({ [name]: input.checked }) });
      this.switches.set(name, input);
      return el("label", "", input, label);
    };
    const hues = new Set<Hue>(["useful", "waiting", ...ranks.flatMap((rank) => eventLanes(rank).map(hueOf))]);
    const hasMpi = ranks.some(({ tracks }) => tracks.some(([kind]) => isMessagePassing(kind)));
    const meanings: [Hue, string][] = [["useful", hasMpi ? "outside MPI" : "on the host"], ...MEANINGS];
    return el(
      "div",
      "toolbar",
      this.search.element,
      button("Open all", () => this.change({ open: new Set(this.view.only ?? ranks.map((it) => it.rank)) })),
      button("Close all", () => this.change({ open: new Set() })),
      span_names.includes("critical path") && toggle("path", "Critical path"),
      toggle("arrows", "Arrows"),
      gpus.some((it) => it.has_readings) && toggle("counters", "Counters"),
      legend(meanings.filter(([hue]) => hues.has(hue))),
    );
  }
}
