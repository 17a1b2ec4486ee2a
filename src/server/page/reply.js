// Streams a model's reply into a turn.

import { complete } from "./api.js";
import { requestFor } from "./chat.js";
import { count } from "./dom.js";
import { findModel } from "./models.js";

function summary(request, { model, choices, usage, timings }) {
  const written = usage.completion_tokens;
  const hasSpeed = written > 1 && timings.decode_s > 0;
  const speed = hasSpeed ? ` at ${((written - 1) / timings.decode_s).toFixed(1)} a second` : "";
  const reused = `${count(usage.prompt_tokens_details.cached_tokens)} of ${count(usage.prompt_tokens)}`;
  const parts = [model, `${count(written)} tokens${speed}`, `${reused} prompt tokens reused`];
  if (choices[0].finish_reason === "length") {
    const isAtLimit = written >= request.max_tokens;
    parts.push(isAtLimit ? "cut off at the limit in Settings" : "cut off, since the context is full");
  }
  return parts.join(" · ");
}

// A reply in progress. Only what it writes into its turn is stored.
export class Reply {
  status = "Waiting…";
  progress = null; // `done` and `total`, while the prompt is read
  #controller = new AbortController();

  constructor(chat, turn) {
    this.turn = turn;
    this.request = requestFor(chat, turn);
    if (findModel(chat.model)?.isLoaded === false) this.status = `Loading ${chat.model}…`;
  }

  stop() {
    this.#controller.abort();
  }

  async run(onChange) {
    try {
      for await (const chunk of complete(this.request, this.#controller.signal)) {
        this.#take(chunk);
        onChange();
      }
    } catch (error) {
      this.turn.hasFailed = !this.#controller.signal.aborted;
      this.turn.status = this.turn.hasFailed ? `Failed: ${error.message}` : "Stopped";
    }
  }

  #take(chunk) {
    const { content = "", reasoning_content: reasoning = "" } = chunk.choices[0].delta;
    const progress = chunk.prompt_progress;
    if (progress?.done < progress?.total) {
      this.progress = progress;
      this.status = `Reading the prompt: ${count(progress.done)} of ${count(progress.total)} tokens`;
    }
    if (content || reasoning) {
      this.turn.answer += content;
      this.turn.reasoning += reasoning;
      this.status = this.turn.answer ? "Writing…" : "Thinking…";
    }
    if (chunk.usage) this.turn.status = summary(this.request, chunk);
  }
}
