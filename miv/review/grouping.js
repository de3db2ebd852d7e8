// Edits to one patient's groups. Detections and doubts are named by position, never by id, so
// no id can collide with a property name. A decision is { labels, answers, confirmed }: a group
// label for each detection, and [doubt, same] for each answer. Decisions are never mutated.

function modelDecision(patient) {
  return { labels: renumber(patient.labels), answers: [], confirmed: false };
}

// Labels in order of first appearance, so that equal groupings have equal labels.
function renumber(labels) {
  const numbers = new Map([...new Set(labels)].map((label, number) => [label, number]));
  return labels.map((label) => numbers.get(label));
}

function groupsOf(labels) {
  const groups = [];
  labels.forEach((label, detection) => (groups[label] ??= []).push(detection));
  return groups;
}

function countPolyps(labels) {
  return new Set(labels).size;
}

function sameGroups(first, second) {
  return first.every((label, detection) => label === second[detection]);
}

function merged(labels, detections) {
  const joined = new Set(detections.map((detection) => labels[detection]));
  return renumber(labels.map((label) => (joined.has(label) ? "joined" : label)));
}

// Detections that leave a group stay together. If all of its members leave, it falls apart.
function splitOff(labels, detections) {
  const leaving = new Set(detections);
  const remaining = new Set(labels.filter((_, detection) => !leaving.has(detection)));
  return renumber(
    labels.map((label, detection) => {
      if (!leaving.has(detection)) return label;
      return remaining.has(label) ? `from ${label}` : `alone ${detection}`;
    }),
  );
}

// Parts a from b. The rest of their group follow the one that they are closer to.
function divided(patient, { labels, answers }, { a, b }) {
  if (labels[a] !== labels[b]) return labels;
  const closeness = closenessFor(patient, answers);
  const followsB = (other) => other !== a && closeness(other, b) > closeness(other, a);
  const members = groupsOf(labels)[labels[a]];
  return splitOff(labels, members.filter((other) => other === b || followsB(other)));
}

// The reader's answers outrank the model's groups, which outrank the probability.
function closenessFor(patient, answers) {
  const triangle = atob(patient.likeness);
  const place = (x, y) => (x > y ? (x * (x - 1)) / 2 + y : (y * (y - 1)) / 2 + x);
  const answered = new Map(
    answers.map(([at, same]) => [place(patient.doubts[at].a, patient.doubts[at].b), same ? 4 : -4]),
  );
  return (x, y) =>
    (answered.get(place(x, y)) ?? 0) +
    (patient.labels[x] === patient.labels[y] ? 2 : 0) +
    triangle.charCodeAt(place(x, y)) / 255;
}

function together(labels, { a, b }) {
  return labels[a] === labels[b];
}

function regrouped(patient, decision, labels) {
  return {
    labels,
    answers: decision.answers.filter(([at, same]) => together(labels, patient.doubts[at]) === same),
    confirmed: decision.confirmed && sameGroups(labels, decision.labels),
  };
}

function answered(patient, decision, at, same) {
  const doubt = patient.doubts[at];
  const labels = same ? merged(decision.labels, [doubt.a, doubt.b]) : divided(patient, decision, doubt);
  const answers = [...decision.answers.filter(([other]) => other !== at), [at, same]];
  return regrouped(patient, { ...decision, answers }, labels);
}

// "same", "different" or "open" for each doubt. An edit can settle a doubt, and so can an answer
// about the same two groups; neither is asked again.
function outcomes(patient, { labels, answers }) {
  const between = ({ a, b }) => [labels[a], labels[b]].sort().join();
  const given = new Map(answers);
  const keptApart = new Set(answers.filter(([, same]) => !same).map(([at]) => between(patient.doubts[at])));
  return patient.doubts.map((doubt, at) => {
    const same = together(labels, doubt);
    const settled = given.has(at) || same !== doubt.merged || keptApart.has(between(doubt));
    if (!settled) return "open";
    return same ? "same" : "different";
  });
}
