export type Unit = "g" | "kg" | "oz";

export const GRAMS_PER: Record<Unit, number> = { g: 1, kg: 1000, oz: 2835 };
