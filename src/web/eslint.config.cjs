// The npm package's tools serve here too.
const load = require("node:module").createRequire(`${__dirname}/../../bindings/js/`);

module.exports = [
  {
    ...load("@eslint/js").configs.recommended,
    files: ["*.js"],
    languageOptions: { sourceType: "script", globals: load("globals").browser },
  },
];
