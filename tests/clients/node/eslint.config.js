const { configs } = require("@eslint/js");
const globals = require("globals");

module.exports = [
  configs.recommended,
  { files: ["tests/**"], languageOptions: { sourceType: "commonjs", globals: globals.node } },
  { files: ["src/**"], languageOptions: { sourceType: "module", globals: globals.browser } },
];
