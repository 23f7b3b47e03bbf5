// The theme's colours, and whether WebGL is hardware-accelerated.

const SOFTWARE_RENDERER_PATTERN = /swiftshader|llvmpipe|software|basic render/i;
const colorCache = {};

// Returns the value of the CSS variable `--name`.
export function getThemeColor(name) {
  colorCache[name] ??= getComputedStyle(document.body).getPropertyValue(`--${name}`);
  return colorCache[name];
}

function detectGpu() {
  const gl = document.createElement("canvas").getContext("webgl2", { failIfMajorPerformanceCaveat: true });
  if (!gl) return false;
  const rendererParameter = gl.getExtension("WEBGL_debug_renderer_info")?.UNMASKED_RENDERER_WEBGL ?? gl.RENDERER;
  return !SOFTWARE_RENDERER_PATTERN.test(gl.getParameter(rendererParameter));
}

// Software rendering competes with the run for the CPU, so the page is throttled if this is false.
export const HAS_GPU = detectGpu();
