// A slice of the matrix. `npm run test:matrix` runs all of it.
import { testCells } from "../matrix/cell";
import { CELLS } from "../matrix/cells";

testCells(CELLS.filter(({ slice }) => slice));
