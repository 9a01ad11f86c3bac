// A page with OpenAI's Agents SDK, whose user speaks and then speaks over the answer.
async ({ url, secret, speech }) => {
  const { OpenAIRealtimeWebRTC, RealtimeAgent, RealtimeSession, tool } = OpenAIAgentsRealtime;
  const seen = { cities: [], errors: [] };
  const until = async (condition) => {
    for (const deadline = Date.now() + 60_000; !(await condition()); ) {
      if (Date.now() > deadline) throw new Error(`${condition}: ${JSON.stringify(seen)}`);
      await new Promise((resolve) => setTimeout(resolve, 10));
    }
  };

  await navigator.mediaDevices.getUserMedia({ audio: true }); // lets the page play, and use loopback
  const context = new AudioContext();
  const microphone = context.createMediaStreamDestination();
  const buffer = new AudioBuffer({ length: speech.length, sampleRate: 16000 });
  buffer.copyToChannel(Float32Array.from(speech, (sample) => sample / 32768), 0);
  const talk = () => {
    const source = new AudioBufferSourceNode(context, { buffer });
    source.connect(microphone);
    source.start();
  };

  const weather = tool({
    name: "weather",
    description: "The weather.",
    parameters: { type: "object", properties: { city: { type: "string" } }, required: ["city"] },
    execute: ({ city }) => (seen.cities.push(city), "sunny"),
  });
  const transport = new OpenAIRealtimeWebRTC({
    baseUrl: `${url}/v1/realtime/calls`,
    mediaStream: microphone.stream,
  });
  const session = new RealtimeSession(new RealtimeAgent({ name: "Test", tools: [weather] }), {
    transport,
  });
  const counts = {};
  session.on("error", (error) => seen.errors.push(JSON.stringify(error)));
  session.on("transport_event", ({ type }) => (counts[type] = (counts[type] ?? 0) + 1));
  await session.connect({ apiKey: secret });

  const energy = async () => {
    const reports = [...(await transport.connectionState.peerConnection.getStats()).values()];
    return reports.find((report) => report.type === "inbound-rtp")?.totalAudioEnergy;
  };

  session.sendMessage("Greet me.");
  await until(() => counts["output_audio_buffer.stopped"]);
  talk();
  await until(() => counts["output_audio_buffer.started"] === 2);
  await until(async () => (await energy()) > 0.25); // about a second of the tone has come
  talk();
  await until(() => counts["output_audio_buffer.stopped"] === 2);

  const replies = session.history.filter((item) => item.role === "assistant");
  seen.said = replies.map((item) => item.content[0].transcript).join("");
  seen.call_id = transport.callId;
  session.close();
  return seen;
};
