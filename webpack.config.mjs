import { fileURLToPath } from "node:url";

/** @type {import("webpack").Configuration} */
export default {
  target: "node20",
  entry: "./extension/main.ts",
  output: {
    path: fileURLToPath(new URL("dist", import.meta.url)),
    filename: "extension.js",
    library: { type: "commonjs2" },
    devtoolModuleFilenameTemplate: "../[resource-path]",
  },
  devtool: "source-map",
  // VS Code provides the first; the second is native code, which cannot be bundled.
  externals: { vscode: "commonjs vscode", "node-pty": "commonjs node-pty" },
  resolve: { extensions: [".ts", ".js"] },
  module: {
    rules: [
      // `npm run lint` checks the types.
      { test: /\.ts$/, loader: "ts-loader", options: { transpileOnly: true } },
    ],
  },
  stats: "errors-warnings",
};
