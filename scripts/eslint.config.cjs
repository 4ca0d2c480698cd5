// The packages are under target/tools, which scripts/lint puts on NODE_PATH.
const js = require("@eslint/js");
const globals = require("globals");

module.exports = [
  js.configs.recommended,
  { files: ["**/*.js"], languageOptions: { globals: globals.browser } },
  { files: ["**/*.cjs", "**/*.mjs"], languageOptions: { globals: globals.node } },
];
