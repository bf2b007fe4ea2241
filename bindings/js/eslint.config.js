import js from "@eslint/js";
import globals from "globals";
import typescript from "typescript-eslint";

export default typescript.config(
  { ignores: ["dist"] },
  js.configs.recommended,
  {
    files: ["src/**/*.ts"],
    extends: typescript.configs.strictTypeChecked,
    languageOptions: { parserOptions: { projectService: true } },
  },
  {
    files: ["**/*.js"],
    languageOptions: { globals: { ...globals.browser, ...globals.node } },
  },
  {
    // Functions in these run elsewhere, with the names that test/support gives them.
    files: ["test/**/*.js", "bench/*.js"],
    languageOptions: {
      globals: Object.fromEntries(
        "memtally tf gc globals pause until openDevice"
          .split(" ")
          .map((name) => [name, "readonly"]),
      ),
    },
  },
);
