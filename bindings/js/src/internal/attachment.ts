/** Returns its argument, so that a subclass puts its private fields on that object. */
const Target = function (target: object) {
  return target;
} as unknown as new (target: object) => object;

/** Like a WeakMap in which each key is set once, but several times faster to fill. */
export function attachment<Value>(): {
  get(target: unknown): Value | undefined;
  set(target: object, value: Value): void;
} {
  return class Attachment extends Target {
    readonly #value: Value;

    constructor(target: object, value: Value) {
      super(target);
      this.#value = value;
    }

    static get(target: unknown): Value | undefined {
      return typeof target === "object" && target && #value in target ? target.#value : undefined;
    }

    static set(target: object, value: Value): void {
      new Attachment(target, value);
    }
  };
}
