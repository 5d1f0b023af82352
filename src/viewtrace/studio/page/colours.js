// A distinct colour for each label on display. A label keeps its colour until another one needs it.

const PALETTE = ["#38bdf8", "#fbbf24", "#f472b6", "#4ade80", "#a78bfa", "#fb923c", "#2dd4bf", "#e2f163"];
const colours = new Map(); // label → colour, least recently used first

export const getColour = (label) => colours.get(label) ?? "#d4d4d8";

export function assignColours(labels) {
  const displayed = [...new Set(labels)].slice(0, PALETTE.length);
  for (const label of displayed) {
    const needsEviction = !colours.has(label) && colours.size === PALETTE.length;
    const previousOwner = needsEviction ? colours.keys().find((key) => !displayed.includes(key)) : label;
    const colour = colours.get(previousOwner) ?? PALETTE[colours.size];
    colours.delete(previousOwner);
    colours.set(label, colour);
  }
}
