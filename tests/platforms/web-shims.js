// As much of the web platform as the package needs in JavaScriptCore's shell, which has only the language.

class TextEncoder {
  encode(text) {
    return Uint8Array.from(unescape(encodeURIComponent(text)), (character) => character.charCodeAt(0));
  }
}

class TextDecoder {
  decode(bytes = []) {
    return decodeURIComponent(escape(Array.from(bytes, (byte) => String.fromCharCode(byte)).join('')));
  }
}

/** Nothing is cancelled here. */
class AbortController {
  signal = { aborted: false, throwIfAborted() {}, addEventListener() {}, removeEventListener() {} };
  abort() {}
}

class MessageChannel {
  port1 = { close() {} };
  port2 = { postMessage: () => setTimeout(() => this.port1.onmessage?.(), 0) };
}

Object.assign(globalThis, {
  TextEncoder,
  TextDecoder,
  AbortController,
  MessageChannel,
  clearTimeout() {},
  console: { log: globalThis.printErr, warn: globalThis.printErr, error: globalThis.printErr },
  navigator: { hardwareConcurrency: 1 },
});
