import { fault } from "./gaps.js";

export type Class = { prototype: object } | undefined;
export type Classes = Partial<Record<string, Class>>;

/** Replaces a method with what `wrap` makes of it. A method that is absent stays so. */
export function replace<Method>(
  owner: object | undefined,
  name: string,
  wrap: (original: Method) => Method,
): void {
  const original: unknown = owner && Reflect.get(owner, name);
  if (owner && typeof original === "function") Reflect.set(owner, name, wrap(original as Method));
}

/** Calls `observe` with the receiver, the result and the arguments, after each successful call. */
export function after(owner: Class, name: string, observe: (...values: never[]) => void): void {
  replace<(...args: unknown[]) => unknown>(
    owner?.prototype,
    name,
    (original) =>
      function (this: unknown, ...args) {
        const result = original.apply(this, args);
        try {
          observe(this as never, result as never, args[0] as never, args[1] as never);
        } catch (error) {
          fault(error);
        }
        return result;
      },
  );
}
