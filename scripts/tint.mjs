// Has Tint validate every WGSL file in a folder.
// Usage: node scripts/tint.mjs FOLDER_WITH_NPM_WEBGPU FOLDER_OF_SHADERS
import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { pathToFileURL } from "node:url";

const [modules, folder] = process.argv.slice(2);
const dawn = await import(pathToFileURL(join(modules, "node_modules/webgpu/index.js")));
const gpu = dawn.create(["backend=null"]);
const device = await (await gpu.requestAdapter()).requestDevice();

async function errors(code) {
  device.pushErrorScope("validation");
  const { messages } = await device.createShaderModule({ code }).getCompilationInfo();
  await device.popErrorScope();
  return messages.filter((message) => message.type === "error");
}

if (!(await errors("const wrong: u32 = -1;")).length) {
  throw new Error("Tint accepted a shader that is wrong");
}
let [checked, failed, native] = [0, 0, 0];
for (const name of readdirSync(folder)) {
  const code = readFileSync(join(folder, name), "utf8");
  // 64-bit types are an extension of wgpu's, for adapters that offer them.
  if (/\b[fu]64\b/.test(code.replace(/\/\/.*/g, ""))) {
    native++;
    continue;
  }
  const found = await errors(code);
  found.forEach((error) => console.log(`${name}:${error.lineNum}: ${error.message}`));
  checked++;
  failed += found.length > 0;
}
console.log(`Tint: ${checked} shaders, ${failed} failed; ${native} more use 64-bit types`);
process.exit(failed || !checked ? 1 : 0);
