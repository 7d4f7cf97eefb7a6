/** The attributes of a `grapnel` debug configuration that say what to attach to. */
export interface Target {
  readonly vm?: string;
  readonly pid?: number;
  readonly process?: string;
  /** A saved core dump, in the place of a VM. */
  readonly core?: string;
}

/** Checks a configuration whose variables have been substituted. They always yield strings. */
export function parseTarget(configuration: Record<string, unknown>): Target {
  const { request, vm, pid, process, core, sourceMap } = configuration;
  if (request !== "attach") throw invalid("request", '"attach"');
  if (vm !== undefined && typeof vm !== "string" && typeof vm !== "number") {
    throw invalid("vm", "a VM's name, id or pid");
  }
  if (pid !== undefined && !isPid(pid)) throw invalid("pid", "a positive whole number");
  if (process !== undefined && typeof process !== "string") throw invalid("process", "a name");
  if (core !== undefined && typeof core !== "string") throw invalid("core", "a path");
  if (sourceMap !== undefined && !isPathMap(sourceMap)) {
    throw invalid("sourceMap", "an object that maps guest paths to local paths");
  }
  return {
    vm: vm === undefined || vm === "" ? undefined : String(vm),
    pid: pid === undefined ? undefined : Number(pid),
    process,
    ...(core ? { core } : {}),
  };
}

function isPid(value: unknown): boolean {
  if (typeof value !== "string" && typeof value !== "number") return false;
  return /^[1-9]\d{0,8}$/.test(String(value));
}

function isPathMap(value: unknown): boolean {
  if (typeof value !== "object" || value === null || Array.isArray(value)) return false;
  return Object.values(value).every((path) => typeof path === "string");
}

function invalid(attribute: string, expected: string): Error {
  return new Error(`In a Grapnel debug configuration, "${attribute}" must be ${expected}.`);
}
