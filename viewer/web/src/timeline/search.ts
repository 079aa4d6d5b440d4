// The search box: it dims what does not match, lists what does, and steps from one match to the next.

import type { NameTotal } from "../data/content";
import { isSampled, kindName } from "../data/lanes";
import type { Position } from "../data/run";
import { button, el, fill, refill } from "../dom";
import { count, counted, duration, toldApart } from "../words";
import type { Controls } from "./controls";
import { around } from "./view";

const MAX_LISTED = 8;
/** A long name was cut, and ends in a mark that says so. */
const SEARCHED_LETTERS = 1500;

/** A rank or a node that the text names. */
interface Place {
  label: string;
  /** `undefined` if the page does not have it. */
  rank: number | undefined;
}

export class Search {
  private readonly input = el("input", {
    type: "search",
    placeholder: "Name, rank or node",
    ariaLabel: "Search",
  });
  private readonly list = el("div", "suggestions");
  readonly element = el(
    "div",
    "search",
    this.input,
    this.list,
    button("‹", () => this.step(true), "Previous match (Shift+Enter)"),
    button("›", () => this.step(false), "Next match (Enter)"),
  );
  /** Each step goes on from where the last one ends, however fast they are asked for. */
  private steps = Promise.resolve();

  constructor(private readonly timeline: Controls) {
    this.input.oninput = () => {
      // A rank or a node is somewhere to go, and no reason to dim every event.
      timeline.change({ search: this.place() ? "" : this.text });
      this.suggest();
    };
    this.input.onfocus = () => {
      this.suggest();
      const names = timeline.run.loadNames();
      if (names) timeline.during(names.then(() => (this.list.hasChildNodes() ? this.suggest() : undefined)));
    };
    this.element.addEventListener("focusout", ({ relatedTarget }) => {
      if (relatedTarget !== this.input && !this.list.contains(relatedTarget as Node | null))
        queueMicrotask(() => this.closeUnlessInUse());
    });
    this.element.onkeydown = (event) => this.onKey(event);
    // Safari gives a button no focus, so the list would go before the click.
    this.list.onpointerdown = (event) => event.preventDefault();
  }

  /** Shows a search that came from elsewhere. */
  show(text: string): void {
    if (!this.element.contains(document.activeElement)) this.input.value = text;
  }

  private get text(): string {
    return this.input.value.trim();
  }

  private closeUnlessInUse(): void {
    if (!this.list.contains(document.activeElement)) fill(this.list);
  }

  private onKey(event: KeyboardEvent): void {
    const stops = [this.input, ...this.list.querySelectorAll("button")];
    const at = stops.findIndex((it) => it === event.target);
    const place = this.place();
    if (at < 0) return;
    if (event.key === "ArrowDown" || event.key === "ArrowUp") {
      event.preventDefault();
      if (!this.list.hasChildNodes()) this.suggest();
      stops[at + (event.key === "ArrowDown" ? 1 : -1)]?.focus();
    } else if (event.key === "Escape" || (event.key === "Enter" && at === 0)) {
      this.input.focus();
      fill(this.list);
      if (event.key === "Enter") return place ? this.goTo(place) : this.step(event.shiftKey);
    }
  }

  private names(): NameTotal[] {
    const [{ run }, text] = [this.timeline, this.text.toLowerCase()];
    return text ? run.names.filter((it) => run.nameOf(it).toLowerCase().includes(text)) : [];
  }

  private place(): Place | undefined {
    const [{ run }, text] = [this.timeline, this.text.toLowerCase()];
    const { ranks, report, extent } = run.content;
    const place = (name: string, rank: number | undefined, isCaptured: boolean) => {
      const absence =
        isCaptured && extent === "overview"
          ? "is not in this file. “rankscope view” shows it"
          : "has no data";
      return {
        rank,
        label:
          rank === undefined
            ? `${name} ${absence}.`
            : `Go to ${name.replace(/^./, (it) => it.toLowerCase())}`,
      };
    };
    const number = Number(/^(?:rank\s*)?(\d+)$/.exec(text)?.[1]);
    if (number < (report.trust.ranks_expected ?? 0)) {
      const isCaptured =
        run.content.are_lists_cut ||
        report.ranks.length < run.content.ranks_captured ||
        report.ranks.some((it) => it.rank === number);
      return place(`Rank ${number}`, run.rank(number)?.rank, isCaptured);
    }
    const node = report.nodes.find((it) => it.name.toLowerCase() === text)?.name;
    return node === undefined
      ? undefined
      : place(`Node ${node}`, ranks.find((it) => it.node === node)?.rank, true);
  }

  private suggest(): void {
    const [{ run }, names, place] = [this.timeline, this.names(), this.place()];
    const short = toldApart(
      names.slice(0, MAX_LISTED).map((it) => run.nameOf(it)),
      64,
    );
    const listed = names.slice(0, MAX_LISTED).map((total) => {
      const figures = [
        kindName(total.kind, run.nameOf(total)),
        !isSampled(total.kind) && counted(total.count, "time"),
        duration(total.time_ns),
      ];
      return el(
        "button",
        {
          onclick: () => this.goToLongest(total),
          name: `${total.kind} ${total.name}`,
          title: "Go to the longest",
        },
        el("span", "name", short.get(run.nameOf(total))),
        el("small", "", figures.filter(Boolean).join(" · ")),
      );
    });
    const { ranksNamed, content } = run;
    const notes = [
      names.length > MAX_LISTED && `and ${counted(names.length - MAX_LISTED, "other name")}`,
      this.text !== "" && !place && names.length === 0 && "No such name",
      this.text !== "" &&
        !place &&
        ranksNamed < content.ranks_captured &&
        `Counted on ${count(ranksNamed)} of ${counted(content.ranks_captured, "rank")}`,
    ];
    const toPlace =
      place &&
      (place.rank === undefined ? el("small", "", place.label) : button(place.label, () => this.goTo(place)));
    refill(this.list, toPlace, ...listed, ...notes.map((it) => it && el("small", "", it)));
  }

  /** The keys are the timeline's again. */
  private leave(): void {
    this.timeline.element.querySelector<HTMLElement>(".slices")?.focus({ preventScroll: true });
    fill(this.list);
  }

  private goTo({ rank, label }: Place): void {
    if (rank === undefined) return this.timeline.say(label);
    this.leave();
    this.timeline.reveal(rank);
  }

  private goToLongest(total: NameTotal): void {
    const [{ timeline }, [length, start, rank]] = [this, total.longest];
    this.leave();
    if (!timeline.run.rank(rank))
      return timeline.say(`The longest is on rank ${rank}, which is not in this file.`);
    timeline.change(around(timeline.run, start, start + length, 1));
    timeline.reveal(rank);
    const wanted = { text: timeline.run.nameOf(total).slice(0, SEARCHED_LETTERS) };
    const found = timeline.run.find([rank], wanted, { rank: -1, lane: 0, start }, false);
    timeline.during(found.then((it) => (it?.start === start ? timeline.select(it) : undefined)));
  }

  /** Through all ranks in order of time, from the selected event or else the edge of the view, and around at the end. */
  private step(isBackward: boolean): void {
    const { timeline } = this;
    const search = async () => {
      const { run, view } = timeline;
      const ranks = run.content.ranks.map((it) => it.rank);
      const next = (from: Position) => run.find(ranks, { text: view.search }, from, isBackward);
      const edge = ({ from, to }: { from: number; to: number }) => ({
        rank: -1,
        lane: 0,
        start: isBackward ? to + 1 : from,
      });
      const ahead = await next(view.selected ?? edge(view));
      const found = ahead ?? (await next(edge(run.content)));
      if (found) timeline.select(found);
      const isPartial = run.content.extent === "overview";
      if (!found) timeline.say(isPartial ? "No match among this file's single events." : "No match.");
      else if (!ahead)
        timeline.say(
          `Back at the ${isBackward ? "last" : "first"} match${isPartial ? " among this file's single events" : ""}.`,
        );
    };
    if (timeline.view.search) timeline.during((this.steps = this.steps.then(search, search)));
  }
}
