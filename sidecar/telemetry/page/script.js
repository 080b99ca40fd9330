// Polls /status and renders it. Its values are inserted only as text nodes, never parsed as markup.

const POLL_INTERVAL_MS = 1000;
const MAX_HISTORY_LENGTH = 120;
const MAX_ROUTES_WITH_CHARTS = 3;
const HEALTH_LEVELS = { well: "fine", busy: "waiting", paused: "waiting", failing: "trouble", absent: "trouble" };
const PHASE_LEVELS = { running: "fine", starting: "waiting", upgrading: "waiting", draining: "waiting", stepped_aside: "trouble" };

let statusHistory = [];

// Formatting

const formatNumber = (value) => value.toLocaleString("en", { maximumFractionDigits: value < 10 ? 1 : 0 });
const formatCount = (value, noun) => `${formatNumber(value)} ${noun}${value === 1 ? "" : "s"}`;
const formatRate = (value) => `${value.toLocaleString("en", { notation: "compact" })}/s`;
const formatSize = (bytes) =>
  bytes < 2 ** 20 ? `${formatNumber(bytes / 2 ** 10)} KiB` : `${formatNumber(bytes / 2 ** 20)} MiB`;

function formatDuration(seconds) {
  if (seconds < 1) return `${formatNumber(seconds * 1000)} ms`;
  const [unit, unitS] = [["d", 86400], ["h", 3600], ["min", 60]].find(([, s]) => seconds >= 2 * s) ?? ["s", 1];
  return `${formatNumber(seconds / unitS)} ${unit}`;
}

// Time series. `getValue` takes the engine snapshot, which is the `flow` key of a status.

const sumBy = (items, getValue) => items.reduce((total, item) => total + getValue(item), 0);
const getSeries = (getValue) => statusHistory.map((status) => getValue(status.flow));
const getRateSeries = (getValue) =>
  statusHistory.slice(1).map((status, index) => {
    const previous = statusHistory[index];
    return (getValue(status.flow) - getValue(previous.flow)) / (status.uptime_s - previous.uptime_s);
  });
const getCurrentRate = (getValue) => getRateSeries(getValue).at(-1) ?? 0;

const countResponses = (route) => sumBy(Object.values(route.verdicts), Number) - (route.verdicts.absent ?? 0);
const countAccepted = (engine) => sumBy(engine.routes, (route) => route.verdicts.accepted ?? 0);
const countRetries = (engine) => sumBy(engine.routes, (route) => route.retries);
const countDeadLetters = (engine) => sumBy(engine.routes, (route) => route.dead_letters);
const countPending = (topics) => sumBy(topics, (topic) => topic.waiting_records);

// DOM helpers

function populateElement(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children.filter(Boolean));
  return element;
}
const createHtml = (tag, attributes, ...children) =>
  populateElement(document.createElement(tag), attributes, children);
const createSvg = (tag, attributes, ...children) =>
  populateElement(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

// Updates only the nodes that differ, so that text selection and animations survive a poll.
function patchChildren(parent, children) {
  children.forEach((next, index) => {
    const current = parent.childNodes[index];
    if (!current) return parent.append(next);
    if (current.isEqualNode(next)) return;
    if (current.nodeName !== next.nodeName || !next.attributes) return current.replaceWith(next);
    for (const name of current.getAttributeNames()) if (!next.hasAttribute(name)) current.removeAttribute(name);
    for (const { name, value } of next.attributes) current.setAttribute(name, value);
    patchChildren(current, [...next.childNodes]);
  });
  while (parent.childNodes.length > children.length) parent.lastChild.remove();
}

const getElement = (id) => document.getElementById(id);
const renderNote = (text) => createHtml("small", {}, text);
const renderCode = (text) => createHtml("code", {}, text);
const renderRow = (...children) => createHtml("div", { class: "row" }, ...children);
const renderBadge = (level, text) => createHtml("span", { class: `badge ${level}` }, text);
const renderTitle = (text, note = "") => createHtml("h3", { title: note }, `${text} `, renderNote(note));
const renderValue = (value, unit) => createHtml("div", { class: "value" }, `${value} `, renderNote(unit));
const renderCard = (id, classes, ...children) => createHtml("article", { id, class: `card ${classes}` }, ...children);
const renderMeter = (fraction) =>
  createHtml("div", { class: "meter" }, createHtml("div", { style: `width: ${Math.min(100, 100 * fraction)}%` }));
const renderColumn = (name, classes, cards) =>
  createHtml("section", {}, createHtml("h2", {}, name), createHtml("div", { class: `stack ${classes}` }, ...cards));

function renderChart(label, values, ...thresholds) {
  const maxValue = Math.max(1, ...values, ...thresholds.flat());
  const step = 100 / Math.max(20, values.length - 1);
  const getX = (index) => 100 - (values.length - 1 - index) * step;
  const formatPoints = (series) =>
    series.map((value, index) => `${getX(index)},${40 - (38 * value) / maxValue}`).join(" ");
  return createSvg(
    "svg",
    { class: "chart", viewBox: "0 0 100 40", preserveAspectRatio: "none", role: "img" },
    createSvg("title", {}, label),
    createSvg("polyline", { class: "axis", points: "0,40 100,40" }),
    createSvg("polygon", { points: `${getX(0)},40 ${formatPoints(values)} 100,40` }),
    ...thresholds.map((series) => createSvg("polyline", { class: "threshold", points: formatPoints(series) })),
    createSvg("polyline", { points: formatPoints(values) }),
  );
}

// Cards

function renderTierCard(tier, index) {
  const isCongested = tier.demotion_probability >= 0.01;
  const ageS = Math.max(tier.oldest_age_s, tier.oldest_unprocessed_age_s);
  return renderCard(
    `tier-${index}`,
    `tier ${isCongested ? "demoted" : ""}`,
    renderRow(
      renderTitle(`Tier ${tier.tier}`, tier.topics.join(" + ")),
      isCongested ? renderBadge("demoted", "congested") : renderBadge("muted", `weight ${formatNumber(tier.weight)}`),
    ),
    renderValue(
      formatNumber(tier.backlog_records),
      tier.backlog_s >= 1 && !tier.is_paused ? `waiting, ${formatDuration(tier.backlog_s)} of work` : "waiting",
    ),
    renderChart("Backlog", getSeries((engine) => engine.tiers[index].backlog_records)),
    renderRow(
      renderNote(ageS >= 1 ? `oldest ${formatDuration(ageS)}` : formatCount(tier.lanes, "partition")),
      tier.demoted > 0 && renderNote(`${formatNumber(tier.demoted)} demoted`),
    ),
  );
}

function renderBufferCard(tier, index) {
  const series = ["buffered_bytes", "high_watermark_bytes", "low_watermark_bytes"].map((field) =>
    getSeries((engine) => engine.tiers[index][field]),
  );
  const isPaused = tier.paused_lanes > 0;
  return renderCard(
    `buffer-${index}`,
    `tier ${isPaused ? "waiting" : ""}`,
    renderRow(
      renderTitle(`Tier ${tier.tier}`),
      isPaused
        ? renderBadge("waiting", `${tier.paused_lanes} of ${tier.lanes} paused`)
        : renderBadge("muted", "fetching"),
    ),
    renderValue(formatSize(tier.buffered_bytes), formatCount(tier.buffered_records, "record")),
    renderChart("Buffer and watermarks", ...series),
    renderRow(
      renderNote(`watermarks ${formatSize(tier.low_watermark_bytes)}, ${formatSize(tier.high_watermark_bytes)}`),
    ),
  );
}

function renderRouteCard(route, index, routes) {
  const requestRate = getCurrentRate((engine) => sumBy(engine.routes[index].latency_counts, Number));
  const latencyS = getCurrentRate((engine) => engine.routes[index].latency_sum_s) / requestRate;
  const hasLatency = requestRate > 0 && route.health !== "absent";
  const responseRates = getRateSeries((engine) => countResponses(engine.routes[index]));
  const isPartlyFailing = route.health === "well" && route.failing_scopes.length > 0;
  const health = route.is_paused ? "paused" : route.health;
  const level = isPartlyFailing ? "trouble" : HEALTH_LEVELS[health];
  return renderCard(
    `route-${index}`,
    level === "fine" ? "" : level,
    renderRow(
      index ? renderTitle(route.name, "route") : renderTitle("App", "main route"),
      renderBadge(level, isPartlyFailing ? formatCount(route.failing_scopes.length, "failing scope") : health),
    ),
    renderValue(
      formatNumber(responseRates.at(-1) ?? 0),
      hasLatency ? `records/s, ${formatDuration(latencyS)} each` : "records/s",
    ),
    routes.length <= MAX_ROUTES_WITH_CHARTS && renderChart("Responses per second", responseRates),
    renderMeter(route.in_flight / Math.max(1, route.limit)),
    renderRow(renderNote(`${route.in_flight} in flight, limit ${route.limit}`), renderNote(`max ${route.ceiling}`)),
    route.parked_records > 0 && renderRow(renderNote(`${formatNumber(route.parked_records)} in overflow topic`)),
    route.reason && renderRow(renderNote(`last error: ${route.reason}`)),
  );
}

function renderResultCards(engine) {
  const retryTopics = engine.sides.filter((topic) => topic.purpose.startsWith("retry."));
  const topicsByDelay = Object.groupBy(retryTopics, (topic) => topic.purpose.slice("retry.".length));
  const pendingCount = countPending(retryTopics);
  return [
    renderCard(
      "accepted",
      "fine",
      renderTitle("Accepted"),
      renderValue(formatNumber(countAccepted(engine)), "since start"),
      renderChart("Accepted per second", getRateSeries(countAccepted)),
    ),
    renderCard(
      "retries",
      "waiting",
      renderTitle("Retry topics", "sent again when due"),
      renderValue(formatNumber(pendingCount), "waiting"),
      ...Object.entries(topicsByDelay).flatMap(([delay, topics]) => [
        renderRow(renderNote(`after ${delay}`), renderNote(formatNumber(countPending(topics)))),
        renderMeter(countPending(topics) / Math.max(1, pendingCount)),
      ]),
    ),
    renderCard(
      "dead-letters",
      "trouble",
      renderTitle("Dead letters"),
      renderValue(formatNumber(countDeadLetters(engine)), "since start"),
      renderChart("Dead letters per second", getRateSeries(countDeadLetters)),
    ),
  ];
}

// Connectors between the cards

function getAnchors(id) {
  const diagram = getElement("diagram").getBoundingClientRect();
  const box = getElement(id).getBoundingClientRect();
  const [left, top] = [box.left - diagram.left, box.top - diagram.top];
  const [x, y] = [left + box.width / 2, top + box.height / 2];
  return { left: [left, y], right: [left + box.width, y], top: [x, top], bottom: [x, top + box.height] };
}

function renderConnector([x1, y1], [x2, y2], rate, level = "", label = "") {
  const middleX = (x1 + x2) / 2;
  const path = `M${x1},${y1} C${middleX},${y1} ${middleX},${y2} ${x2},${y2}`;
  const labelPosition = x1 === x2 ? { x: x1 + 10, y: y2 - 9 } : { x: middleX, y: y1 - 8, "text-anchor": "middle" };
  return createSvg(
    "g",
    { class: level },
    createSvg("path", { class: rate > 0 ? "connector active" : "connector", d: path }),
    label && createSvg("text", labelPosition, label),
  );
}

function renderTierConnectors(tier, index, tiers, junction) {
  const [source, buffer] = [getAnchors(`tier-${index}`), getAnchors(`buffer-${index}`)];
  const acceptRate = getCurrentRate((engine) => engine.tiers[index].accepted);
  const demotionRate = getCurrentRate((engine) => engine.tiers[index].demoted);
  const demotionLabel = demotionRate > 0 ? `demoting ${formatRate(demotionRate)}` : "";
  return [
    tier.lanes && tier.paused_lanes === tier.lanes
      ? renderConnector(source.right, buffer.left, 0, "waiting", "paused")
      : renderConnector(source.right, buffer.left, acceptRate, "", acceptRate > 0 ? formatRate(acceptRate) : ""),
    renderConnector(buffer.right, junction, acceptRate),
    tiers[index + 1] &&
      renderConnector(source.bottom, getAnchors(`tier-${index + 1}`).top, demotionRate, "demoted", demotionLabel),
  ];
}

function renderConnectors({ tiers, routes }) {
  const middleY = getAnchors("columns").left[1] + 12;
  const getJunction = (leftId, rightId) => [(getAnchors(leftId).right[0] + getAnchors(rightId).left[0]) / 2, middleY];
  const [requestJunction, resultJunction] = [getJunction("buffer-0", "route-0"), getJunction("route-0", "accepted")];
  return [
    ...tiers.flatMap((tier, index) => renderTierConnectors(tier, index, tiers, requestJunction)),
    ...routes.flatMap((_, index) => {
      const { left, right } = getAnchors(`route-${index}`);
      const rate = getCurrentRate((engine) => countResponses(engine.routes[index]));
      return [renderConnector(requestJunction, left, rate), renderConnector(right, resultJunction, rate)];
    }),
    renderConnector(resultJunction, getAnchors("accepted").left, getCurrentRate(countAccepted), "fine"),
    renderConnector(resultJunction, getAnchors("retries").left, getCurrentRate(countRetries), "waiting"),
    renderConnector(resultJunction, getAnchors("dead-letters").left, getCurrentRate(countDeadLetters), "trouble"),
    ...[requestJunction, resultJunction].map(([cx, cy]) => createSvg("circle", { cx, cy, r: 4 })),
  ].filter(Boolean);
}

// Tables

function renderTable(id, title, emptyText, headings, rows) {
  const renderCells = (tag, cells) => createHtml("tr", {}, ...cells.map((cell) => createHtml(tag, {}, cell)));
  const table = createHtml("table", {}, renderCells("th", headings), ...rows.map((row) => renderCells("td", row)));
  return renderCard(id, "", createHtml("h2", {}, title), rows.length ? table : renderNote(emptyText));
}

function renderScopesTable({ routes }) {
  const rows = routes.flatMap((route) =>
    route.failing_scopes.map((scope) => [
      route.name,
      ...[scope.topic, scope.type ?? "-", scope.tenant ?? "-", scope.reason].map(renderCode),
      `${formatDuration(scope.failing_s)}${scope.is_throttled ? ", throttled" : ""}`,
    ]),
  );
  const headings = ["Route", "Topic", "Type", "Tenant", "Reason", "Failing for"];
  return rows.length ? [renderTable("failing-scopes", "Failing scopes", "", headings, rows)] : [];
}

function renderBlockedKeyCells(entry) {
  const dueText = entry.due_in_s === null ? "-" : entry.due_in_s > 0 ? `in ${formatDuration(entry.due_in_s)}` : "now";
  const commands = [entry.retry_command, entry.skip_command].filter(Boolean).map(renderCode);
  return [
    renderCode(entry.key),
    entry.lane,
    entry.waits_in,
    renderCode(entry.reason || "-"),
    dueText,
    createHtml("div", { class: "commands" }, ...commands),
    formatNumber(entry.records),
  ];
}

function renderTables(engine) {
  return [
    renderTable(
      "blocked-keys",
      "Blocked keys, longest queue first",
      "No key is blocked.",
      ["Key", "Partition", "Next record in", "Last error", "Due", "To release it", "Records"],
      engine.blocked_keys.map(renderBlockedKeyCells),
    ),
    renderTable(
      "internal-topics",
      "Internal topics in use",
      "No record has been copied to an internal topic.",
      ["Topic", "Source", "Copied", "Waiting"],
      engine.sides
        .filter((topic) => topic.copied || topic.waiting_records)
        .map((topic) => [
          renderCode(topic.topic),
          renderCode(topic.source),
          formatNumber(topic.copied),
          formatNumber(topic.waiting_records),
        ]),
    ),
  ];
}

// The page

function renderFinding({ level, text }) {
  const parts = text.split("`").map((part, index) => (index % 2 ? renderCode(part) : part));
  return createHtml("li", { class: level }, ...parts);
}

function renderControlBadges({ is_paused, paused_topics, paused_routes, is_draining }) {
  const labels = [
    is_paused && "paused",
    paused_topics.length > 0 && `${formatCount(paused_topics.length, "topic")} paused`,
    paused_routes.length > 0 && `${formatCount(paused_routes.length, "route")} paused`,
    is_draining && "group drain",
  ];
  return labels.filter(Boolean).map((label) => renderBadge("waiting", label));
}

function renderPage() {
  const { group, phase, uptime_s, findings, flow: engine } = statusHistory.at(-1);
  document.title = `${group} · kafka-sidecar`;
  patchChildren(getElement("pod"), [
    renderCode(group),
    renderBadge(PHASE_LEVELS[phase], phase.replace("_", " ")),
    ...renderControlBadges(engine.control),
    renderNote(`up ${formatDuration(uptime_s)}`),
    renderNote(`buffer ${formatSize(engine.buffered_bytes)} of ${formatSize(engine.budget_bytes)}`),
  ]);
  patchChildren(getElement("findings"), [
    createHtml("ul", { class: `card ${findings[0].level}` }, ...findings.map(renderFinding)),
    ...renderScopesTable(engine),
  ]);
  patchChildren(getElement("columns"), [
    renderColumn("Kafka", "", engine.tiers.map(renderTierCard)),
    renderColumn("Buffer", "", engine.tiers.map(renderBufferCard)),
    renderColumn("Targets", "compact", engine.routes.map(renderRouteCard)),
    renderColumn("Results", "compact", renderResultCards(engine)),
  ]);
  patchChildren(getElement("connectors"), engine.tiers.length && engine.routes.length ? renderConnectors(engine) : []);
  patchChildren(getElement("tables"), renderTables(engine));
}

async function pollStatus() {
  const status = await fetch("status", { signal: AbortSignal.timeout(5 * POLL_INTERVAL_MS) })
    .then((response) => response.json())
    .catch(() => null);
  setTimeout(pollStatus, POLL_INTERVAL_MS);
  getElement("offline").hidden = status !== null;
  if (!status) return;
  // A new process resets the counters, and may have other tiers and routes.
  const previous = statusHistory.at(-1);
  const isContinuation =
    previous?.pid === status.pid && previous.uptime_s < status.uptime_s && previous.phase !== "starting";
  statusHistory = isContinuation ? [...statusHistory.slice(1 - MAX_HISTORY_LENGTH), status] : [status];
  renderPage();
}

addEventListener("resize", () => statusHistory.length && renderPage());
pollStatus();
