// Acts on a host that up.ts keeps up, and that tells how to call this.
import { installGrapnel } from "./backend";
import { keyOf, parseVm, untilInterrupted } from "./command-line";
import { Host } from "./host/host";
import { call } from "./http";
import { SAMPLES } from "./samples";

const COMMANDS = {
  async vm(host: Host, specs: string[]): Promise<void> {
    for (const options of specs.map(parseVm)) console.log(String(await host.startVm(options)));
  },

  async invoke(host: Host, [address, sample, bad]: string[]): Promise<void> {
    const { event } = SAMPLES[keyOf(SAMPLES, sample)][bad ? "bad" : "good"];
    console.log(await call(await host.forward(`${address}:8080`), "POST", "/", event));
  },

  async backend(host: Host): Promise<void> {
    const backend = await host.startBackend();
    console.log(`export GRAPNEL_HOST=${backend.address}  # logs in ${host.logs}/backend.log`);
    await untilInterrupted();
    await backend.stop();
  },

  install: installGrapnel,
  logs: (host: Host) => host.saveLogs(),
};

const [state = "", command, ...args] = process.argv.slice(2);
void COMMANDS[keyOf(COMMANDS, command)](new Host(state), args);
