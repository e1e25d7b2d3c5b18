// The left of a clip's page: its video, and the frames that the model was really sent.

const SKIP_SECONDS = 0.5;

function boxesOf(table, kind) {
  return (table?.entities ?? []).flatMap((entity) =>
    (entity.boxes ?? []).map((box) => ({
      ...box,
      label: kind === "gold" ? "gold" : entity.id,
      kind: kind === "gold" ? "gold" : entity.id === table.counterpart ? "counterpart" : "entity",
    })),
  );
}

function drawBoxes(boxes) {
  const share = (thousandths) => `${thousandths / 10}%`;
  return boxes.map(({ x0, y0, x1, y1, kind, label }) =>
    h(`span.box.${kind}`, { style: { left: share(x0), top: share(y0), width: share(x1 - x0), height: share(y1 - y0) } }, h("span", label)),
  );
}

const nearest = (times, t) => times.reduce((best, time, i) => (Math.abs(time - t) < Math.abs(times[best] - t) ? i : best), 0);

/** One run's frames for one window, each with the boxes that are nearest to it in time. */
function frameSet(data, run, media, label) {
  const boxes = [...boxesOf(run.scene?.table), ...boxesOf(data.gold?.scene, "gold")];
  const step = media.times.length > 1 ? (media.times.at(-1) - media.times[0]) / (media.times.length - 1) : 0.5;
  const frames = media.files.map((file, i) => ({
    file,
    time: media.times[i],
    boxes: boxes.filter((box) => nearest(media.times, box.t) === i && Math.abs(media.times[i] - box.t) <= step),
  }));
  return { label: `${label} · ${media.window}`, media, frames, boxes };
}

function picture(frame, [width, height]) {
  const image = frame.file ? h("img", { src: mediaUrl(frame.file), loading: "lazy", alt: `Frame at ${seconds(frame.time, 2)}` }) : h("span.empty", "not kept");
  return h("span.picture", { style: { aspectRatio: `${width} / ${height}` } }, image, drawBoxes(frame.boxes));
}

/** Returns the element, and `seek(time)`. With no video, the nearest frame stands in for it. */
function stage(data, shown) {
  const sets = shown.flatMap((number) => (data.runs[number]?.media ?? []).map((media) => frameSet(data, data.runs[number], media, RUNS[number].label)));
  const screen = h(".screen");
  const overlay = h("span.overlay");
  const strip = h(".frames");
  const caption = h("span.muted.small");
  let set = sets[0];
  const contact = shown.map((number) => data.runs[number]?.contact).find(Number.isFinite) ?? 0;
  let now = Math.max(0, Math.min(Number(place().t ?? contact) || 0, data.info?.duration ?? Infinity));
  let video = null;
  let playing = false;

  function update() {
    const at = set?.frames.length ? nearest(set.media.times, now) : -1;
    [...strip.children].forEach((thumb, i) => thumb.setAttribute("aria-current", i === at));
    if (video) fill(overlay, drawBoxes((set?.boxes ?? []).filter((box) => Math.abs(box.t - now) < 0.15)));
    else fill(screen, at >= 0 && picture(set.frames[at], set.media.size),
      h("p.empty", data.info ? "The video cannot be shown: its file has moved or changed, or is damaged." : "There is no video."));
  }

  function seek(time) {
    if (!Number.isFinite(time)) return;
    now = Math.max(0, Math.min(time, data.info?.duration ?? time));
    if (video) {
      playing = false;
      video.pause();
      video.currentTime = now;
    }
    remember({ t: +now.toFixed(2) });
    update();
  }

  function showSet(next) {
    set = next;
    const thumb = (frame, i) =>
      h("button.frame", { onclick: () => (seek(frame.time), enlarge(set, i, seek)) }, picture(frame, set.media.size), seconds(frame.time, 2));
    fill(strip, set.frames.map(thumb));
    fill(caption, set.frames.length ? `${set.frames.length} at ${set.media.size.join("×")}` : "the file itself, for the server to sample");
    update();
  }

  if (data.video) {
    const element = (video = h("video", { src: mediaUrl(data.video), controls: "", playsinline: "", preload: "auto" }));
    video.muted = true;
    video.onloadedmetadata = () => (element.currentTime = now);
    video.ontimeupdate = () => element.readyState && ((now = element.currentTime), update());
    video.onpause = video.onseeked = () => element.isConnected && element.currentTime && remember({ t: +element.currentTime.toFixed(2) });
    // A browser gives up at the first damaged picture, but can begin again at a later keyframe.
    const skipped = h("p.empty");
    video.onplay = () => (playing = true);
    element.addEventListener("pause", () => element.error || (playing = false));
    video.onerror = () => {
      if (element.error.code !== MediaError.MEDIA_ERR_DECODE || now + SKIP_SECONDS >= data.info.duration) return (video = null), update();
      now += SKIP_SECONDS;
      screen.append(fill(skipped, `The file is damaged before ${seconds(now)}, so the video skips to there.`));
      element.load();
      if (playing) element.play().catch(() => {});
    };
    const ratio = data.info.width / data.info.height;
    screen.append(h("span.picture", { style: { aspectRatio: ratio, maxWidth: `${ratio * 50}vh` } }, video, overlay));
    cleanUps.unshift(() => (element.removeAttribute("src"), element.load()));
    keys[" "] = () => (element.paused ? element.play().catch(() => {}) : element.pause());
  }
  const frameTime = data.info ? data.info.duration / data.info.frames : 0.1;
  keys[","] = () => seek(now - frameTime);
  keys["."] = () => seek(now + frameTime);
  set ? showSet(set) : update();
  const picker = h("select", { "aria-label": "Whose frames", onchange: () => (showSet(sets[picker.selectedIndex]), picker.blur()) },
    sets.map((one) => h("option", one.label)));
  const sent = set && h(".sent", h(".row", h("h3", "Frames sent"), caption, sets.length > 1 && picker), strip);
  return { screen, sent, seek };
}

function enlarge(set, start, seek) {
  const dialog = h("dialog", { onclick: () => dialog.close(), onclose: () => dialog.remove() });
  let at = start;
  const show = () => {
    const [width, height] = set.media.size;
    dialog.style.width = `min(92vw, ${(80 * width) / height}vh)`;
    fill(dialog, picture(set.frames[at], set.media.size),
      h("p", `${set.label} · frame ${at + 1} of ${set.frames.length} at ${seconds(set.frames[at].time, 2)}`));
  };
  dialog.addEventListener("keydown", (event) => {
    const next = at + ({ ArrowLeft: -1, ArrowRight: 1 }[event.key] ?? 0);
    if (next === at || !set.frames[next]) return;
    seek(set.frames[(at = next)].time);
    show();
  });
  show();
  document.getElementById("main").append(dialog);
  dialog.showModal();
}
