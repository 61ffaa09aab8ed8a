// A collection whose members come and go all the time.
//
// In a `Set` or a `Map` they would live until a full garbage collection: V8 links each table that it replaces to the
// next, so one that has grown old holds on to all the later ones.

export class Roster<T extends object> {
  readonly #places: (T | undefined)[] = [];
  readonly #vacant: number[] = [];

  /** Returns a function that takes the member out, and does nothing if it is called again. */
  add(member: T): () => void {
    const place = this.#vacant.pop() ?? this.#places.length;
    this.#places[place] = member;
    return () => {
      if (this.#places[place] !== member) return;
      this.#places[place] = undefined;
      this.#vacant.push(place);
    };
  }

  list(): T[] {
    return this.#places.filter((member) => member !== undefined);
  }
}
