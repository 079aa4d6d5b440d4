// The search box: it dims what does not match, lists what does, and steps from one event to the next.

import type { NameTotal } from "../data/content";
import { KIND_NAMES } from "../data/lanes";
import type { Found } from "../data/run";
import { button, el, fill } from "../dom";
import { count, counted, duration, unscoped } from "../words";
import type { Controls } from "./controls";
import { around, within } from "./view";

const MAX_LISTED = 8;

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
    button("‹", () => this.step(true), "Previous match (Shift+Enter)"),
    button("›", () => this.step(false), "Next match (Enter)"),
    this.list,
  );

  constructor(private readonly timeline: Controls) {
    this.input.oninput = () => {
      // A rank or a node is somewhere to go, and no reason to dim every event.
      const isPlace = this.places().length > 0 && this.names().length === 0;
      timeline.change({ search: isPlace ? "" : this.input.value });
      this.suggest();
    };
    this.input.onfocus = () => {
      this.suggest();
      const names = timeline.run.loadNames();
      if (names)
        timeline.during(
          names.then(() => (document.activeElement === this.input ? this.suggest() : undefined)),
        );
    };
    this.input.onblur = () => fill(this.list);
    this.input.onkeydown = (event) => {
      if (event.key !== "Enter") return;
      const [place] = this.places();
      fill(this.list);
      if (place && !timeline.view.search) this.goTo(place.rank);
      else this.step(event.shiftKey);
    };
    // The list goes when the box loses the focus, which would be before the click.
    this.list.onpointerdown = (event) => event.preventDefault();
  }

  /** Shows a search that came from elsewhere. */
  show(text: string): void {
    if (document.activeElement !== this.input) this.input.value = text;
  }

  private names(): NameTotal[] {
    const [{ run }, text] = [this.timeline, this.input.value.toLowerCase()];
    return text ? run.names.filter((it) => run.nameOf(it).toLowerCase().includes(text)) : [];
  }

  private places(): { rank: number; label: string }[] {
    const [{ run }, text] = [this.timeline, this.input.value.trim().toLowerCase()];
    const rank = run.rank(Number(/^(?:rank\s*)?(\d+)$/.exec(text)?.[1]));
    const onNode = run.content.ranks.find((it) => it.node.toLowerCase() === text);
    return [
      ...(rank ? [{ rank: rank.rank, label: `Go to rank ${rank.rank}` }] : []),
      ...(onNode ? [{ rank: onNode.rank, label: `Go to node ${onNode.node}` }] : []),
    ];
  }

  private suggest(): void {
    const [{ run }, names] = [this.timeline, this.names()];
    const places = this.places().map(({ rank, label }) => button(label, () => this.goTo(rank)));
    const listed = names.slice(0, MAX_LISTED).map((total) => {
      const figures = `${total.kind ? KIND_NAMES[total.kind] : ""} · ${counted(total.count, "time")} · ${duration(total.time_ns)}`;
      const onclick = () => this.goToLongest(total);
      return el(
        "button",
        { onclick, title: "Go to the longest" },
        el("span", "name", unscoped(run.nameOf(total), 80)),
        el("small", "", figures),
      );
    });
    const more =
      names.length > MAX_LISTED && el("small", "", `and ${counted(names.length - MAX_LISTED, "other name")}`);
    const none =
      this.input.value !== "" && places.length + names.length === 0 && el("small", "", "No such name");
    const { ranksNamed, content } = run;
    const isPartial = names.length > 0 && ranksNamed < content.ranks_captured;
    const extent =
      isPartial &&
      el("small", "", `Counted on ${count(ranksNamed)} of ${counted(content.ranks_captured, "rank")}`);
    fill(this.list, ...places, ...listed, more, none, extent);
  }

  private goTo(rank: number): void {
    this.input.blur();
    this.timeline.reveal(rank);
  }

  private goToLongest(total: NameTotal): void {
    const [{ timeline }, [length, start, rank]] = [this, total.longest];
    this.input.blur();
    if (!timeline.run.rank(rank)) {
      timeline.say(`The longest is on rank ${rank}, which is not in this file.`);
      return;
    }
    timeline.change(around(timeline.run, start, start + length, 1));
    timeline.reveal(rank);
    // A long name was cut, and ends in a mark that says so.
    const found = timeline.run.find(rank, timeline.run.nameOf(total).slice(0, 500), start - 1, false);
    timeline.during(found.then((it) => (it?.start === start ? this.select(it) : undefined)));
  }

  /** Goes on from the selected event, or else from the edge of the view, and then through the other ranks on screen. */
  private step(isBackward: boolean): void {
    const { run, view } = this.timeline;
    const time = view.selected?.start ?? (isBackward ? view.to : view.from - 1);
    const ranks = new Set(
      [
        view.selected?.rank ?? [],
        this.timeline
          .scene()
          .shown()
          .map((it) => it.rank),
      ].flat(),
    );
    const search = async () => {
      for (const rank of ranks) {
        const found = await run.find(rank, view.search, time, isBackward);
        if (found) return this.select(found);
      }
      this.timeline.say(`No ${isBackward ? "earlier" : "later"} match in the ranks on screen.`);
    };
    if (view.search) this.timeline.during(search());
  }

  /** Keeps the zoom if the event can be seen at it. */
  private select({ rank, lane, start, end }: Found): void {
    const { run, view } = this.timeline;
    const [length, middle] = [view.to - view.from, (start + end) / 2];
    const fits = end - start > length / 100 && end - start < length;
    const time = fits ? within(run, middle - length / 2, middle + length / 2) : around(run, start, end, 2);
    this.timeline.change({ ...time, selected: { rank, lane, start }, span: null });
    this.timeline.reveal(rank, lane);
  }
}
