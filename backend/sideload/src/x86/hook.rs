//! Finds `x86_platform_ipi_callback`. Many kernels list no variables, so we read the code that calls it.

use iced_x86::{Decoder, DecoderOptions, Instruction, Mnemonic, OpKind};

pub const HANDLER: &str = "__sysvec_x86_platform_ipi";

/// The variable of the one `if (variable) variable();` in `code`, which is at `address`.
pub fn find(code: &[u8], address: u64) -> Option<u64> {
    // The kernel patches these into its indirect calls.
    let is_filler =
        |instruction: &Instruction| matches!(instruction.mnemonic(), Mnemonic::Nop | Mnemonic::Lfence);
    let instructions: Vec<Instruction> = Decoder::with_ip(64, code, address, DecoderOptions::NONE)
        .into_iter()
        .filter(|instruction| !is_filler(instruction))
        .collect();
    let mut variables = instructions.windows(3).enumerate().filter_map(|(index, window)| {
        let [test, skip, call] = window else { return None };
        let register = test.op0_register();
        let guards_a_call =
            [test, skip, call].map(Instruction::mnemonic) == [Mnemonic::Test, Mnemonic::Je, Mnemonic::Call];
        if !(guards_a_call && register.is_gpr64() && test.op1_register() == register) {
            return None;
        }
        let writes_it = |earlier: &&Instruction| {
            earlier.op0_kind() == OpKind::Register && earlier.op0_register().full_register() == register
        };
        let load = instructions[..index].iter().rfind(writes_it)?;
        (load.mnemonic() == Mnemonic::Mov && load.is_ip_rel_memory_operand())
            .then(|| load.ip_rel_memory_address())
    });
    variables.next().filter(|_| variables.next().is_none())
}

#[cfg(test)]
mod tests {
    use super::*;

    const LOAD: &[u8] = &[0x48, 0x8b, 0x05, 0x00, 0x01, 0x00, 0x00]; // mov rax, [rip + 0x100]
    const COUNT: &[u8] = &[0x65, 0xff, 0x05, 0x00, 0x00, 0x00, 0x00]; // inc dword gs:[rip]
    const GUARD: &[u8] = &[0x48, 0x85, 0xc0, 0x74, 0x05]; // test rax, rax; je
    const ARGUMENT: &[u8] = &[0x48, 0x8b, 0x78, 0x08]; // mov rdi, [rax + 8]
    const THUNK: &[u8] = &[0xe8, 0, 0, 0, 0];
    const FENCED: &[u8] = &[0x0f, 0xae, 0xe8, 0xff, 0xd0]; // lfence; call rax

    #[test]
    fn finds_the_variable_however_the_call_is_patched() {
        for call in [THUNK, FENCED] {
            let tracepoint = [LOAD, GUARD, ARGUMENT, THUNK].concat();
            assert_eq!(find(&[LOAD, COUNT, GUARD, call, &tracepoint].concat(), 0x1000), Some(0x1107));
        }
    }

    #[test]
    fn never_guesses() {
        assert_eq!(find(&[LOAD, GUARD, THUNK, LOAD, GUARD, THUNK].concat(), 0), None);
        assert_eq!(find(&[LOAD, &[0x31, 0xc0], GUARD, THUNK].concat(), 0), None);
    }
}
