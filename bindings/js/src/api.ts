export * from "./leaks.js";
export * from "./queries.js";
export * from "./spans.js";
export type * from "./types.js";
