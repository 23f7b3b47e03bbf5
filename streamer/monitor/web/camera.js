// Sends the browser's camera to the run over WebRTC. No ICE server is configured, so no other host is contacted.

const VIDEO_CONSTRAINTS = { width: { ideal: 1280 }, height: { ideal: 720 }, frameRate: { ideal: 30, max: 30 } };
const MAX_BITRATE = 8_000_000; // well above the link under test, so that this hop costs little quality
// Gathering never completes on an inactive interface. The run can learn the address from connectivity checks instead.
const ICE_GATHERING_TIMEOUT_MS = 2000;
const CAMERA_ERROR_MESSAGES = {
  NotAllowedError: "The browser has no permission to use the camera. Grant it in the address bar.",
  NotFoundError: "The browser found no camera. Plug one in.",
  NotReadableError: "Another program is using the camera. Close it.",
};
const CONNECTION_FAILED_MESSAGE = "The WebRTC connection to the run failed. It needs UDP between the two hosts.";
const LOOPBACK_UNSUPPORTED_MESSAGE =
  "This browser sends no video to a loopback address; Firefox does not by default. " +
  "Start the run with --host 0.0.0.0, or use Chrome.";

const hasOnlyLoopbackCandidates = (sdp) =>
  (sdp.match(/^a=candidate:.*/gm) ?? []).every((line) => / (127\.[\d.]+|::1) /.test(line));

// Resolves to a function that stops sending. `onFailure` gets a message if the camera or the connection fails later.
export async function sendCamera(onFailure) {
  if (!navigator.mediaDevices)
    throw new Error("Browsers allow camera access only on localhost or HTTPS. Open this page through an SSH tunnel.");
  const stream = await navigator.mediaDevices.getUserMedia({ video: VIDEO_CONSTRAINTS }).catch((error) => {
    throw new Error(CAMERA_ERROR_MESSAGES[error.name] ?? `The camera did not start: ${error.message}`);
  });
  const [track] = stream.getVideoTracks();
  const connection = new RTCPeerConnection({ iceServers: [] });
  const stopSending = () => {
    track.stop();
    connection.close();
  };
  const handleFailure = (message) => {
    stopSending();
    onFailure(message);
  };
  track.contentHint = "detail"; // under congestion, reduce the frame rate and keep the resolution
  track.onended = () => handleFailure("The camera stopped.");
  let hasConnected = false;
  connection.onconnectionstatechange = () => {
    hasConnected ||= connection.connectionState === "connected";
    if (connection.connectionState !== "failed") return;
    const isLoopbackFailure = !hasConnected && hasOnlyLoopbackCandidates(connection.remoteDescription?.sdp ?? "");
    handleFailure(isLoopbackFailure ? LOOPBACK_UNSUPPORTED_MESSAGE : CONNECTION_FAILED_MESSAGE);
  };
  try {
    connection.addTransceiver(track, { direction: "sendonly", sendEncodings: [{ maxBitrate: MAX_BITRATE }] });
    const gatheringComplete = new Promise((resolve) => {
      connection.onicecandidate = ({ candidate }) => candidate || resolve();
      setTimeout(resolve, ICE_GATHERING_TIMEOUT_MS);
    });
    await connection.setLocalDescription();
    await gatheringComplete;
    const headers = { "Content-Type": "application/sdp" };
    const response = await fetch("/camera", { method: "POST", headers, body: connection.localDescription.sdp });
    if (!response.ok) throw new Error(await response.text());
    await connection.setRemoteDescription({ type: "answer", sdp: await response.text() });
  } catch (error) {
    if (connection.signalingState === "closed") return stopSending; // `onFailure` has already been called
    stopSending();
    throw error;
  }
  return stopSending;
}
