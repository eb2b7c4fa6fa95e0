// An app that sets the attributes itself: node app.js COLLECTOR_URL
import { SpanStatusCode } from "@opentelemetry/api";
import { OTLPTraceExporter } from "@opentelemetry/exporter-trace-otlp-http";
import { resourceFromAttributes } from "@opentelemetry/resources";
import { BasicTracerProvider, BatchSpanProcessor } from "@opentelemetry/sdk-trace-base";

const exporter = new OTLPTraceExporter({
  url: `${process.argv[2]}/v1/traces`,
  compression: "gzip",
  timeoutMillis: 60_000,
});
const provider = new BasicTracerProvider({
  resource: resourceFromAttributes({ "service.name": "node", "session.id": "chat" }),
  spanProcessors: [new BatchSpanProcessor(exporter)],
});
const tracer = provider.getTracer("app");

const chat = (more) =>
  tracer.startSpan("chat", {
    attributes: {
      "gen_ai.operation.name": "chat",
      "gen_ai.provider.name": "openai",
      "gen_ai.request.model": "gpt-5",
      // Cut in the middle of an emoji, as an attribute length limit would cut it.
      "gen_ai.input.messages": "zebracrossing 🦓".slice(0, -1),
      "tokencurve.strategy": "replay",
      ...more,
    },
  });

chat({
  "gen_ai.usage.input_tokens": 1000,
  "gen_ai.usage.cache_read.input_tokens": 512,
  "gen_ai.usage.output_tokens": 100,
}).end();
const message = "400 This model's maximum context length is 2500 tokens. zebracrossing";
chat({}).setStatus({ code: SpanStatusCode.ERROR, message }).end();
tracer.startSpan("GET /health").end();
await provider.shutdown();
