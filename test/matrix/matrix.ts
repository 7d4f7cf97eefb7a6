// The tests of one host. main.ts runs this file, and names the cells.
import { testCells } from "./cell";
import { CELLS } from "./cells";

const names = process.env.GRAPNEL_MATRIX_CELLS?.split(" ") ?? [];
testCells(CELLS.filter(({ name }) => names.includes(name)));
