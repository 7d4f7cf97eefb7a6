//! Puts the loader and the agent in the window, and says how to make the guest run them.

use std::mem::offset_of;

use grapnel_abi::boot::{ENTRY_OFFSET, Import, Parameters};
use grapnel_abi::window::{AGENT_SIZE, HUGE_PAGE_SIZE, LOADER_SIZE, Window};
use serde::{Deserialize, Serialize};

use crate::Survey;
use crate::x86::paging::{Access, huge_page};

const LOADER: &[u8] = include_bytes!(env!("GRAPNEL_LOADER"));
const AGENT: &[u8] = include_bytes!(env!("GRAPNEL_AGENT"));
const _: () = assert!(LOADER.len() <= LOADER_SIZE && AGENT.len() <= AGENT_SIZE);

/// A word of guest RAM that is zero, and what we set it to.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Patch {
    pub address: u64,
    pub value: u64,
}

/// The three words that we change in the guest. The next platform interrupt then enters the loader.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Launch {
    pub code_mapping: Patch,
    pub data_mapping: Patch,
    /// To be set last, and cleared first.
    pub hook: Patch,
}

impl Launch {
    /// Fills `window`, which the guest will see at `window_physical` and has not yet been told of.
    pub fn prepare(survey: &Survey, window: &Window, window_physical: u64, pins: u32) -> Self {
        let Survey { spare, .. } = survey;
        let parameters = Parameters {
            window_physical,
            window: spare.maps.wrapping_add(HUGE_PAGE_SIZE as u64),
            entries: spare.address,
            hook_physical: survey.hook_physical,
            pins: pins.into(),
            agent_size: AGENT.len() as u64,
            imports: std::array::from_fn::<_, { Import::ALL.len() }, _>(|index| {
                survey.imports.get(index).copied().unwrap_or(0)
            }),
        };
        // SAFETY: each fits its field, as asserted above, and the parameters' place is aligned.
        unsafe {
            window.loader.get().cast::<u8>().copy_from(LOADER.as_ptr(), LOADER.len());
            window.loader.get().cast::<Parameters>().write(parameters);
            window.agent.get().cast::<u8>().copy_from(AGENT.as_ptr(), AGENT.len());
        }
        let entry = spare.maps.wrapping_add((offset_of!(Window, loader) + ENTRY_OFFSET) as u64);
        Self {
            code_mapping: Patch { address: spare.physical, value: huge_page(window_physical, Access::Code) },
            data_mapping: Patch {
                address: spare.physical.wrapping_add(8),
                value: huge_page(window_physical, Access::Variables),
            },
            hook: Patch { address: survey.hook_physical, value: entry },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use iced_x86::{Decoder, DecoderOptions, FlowControl, Mnemonic, Register};

    #[test]
    fn the_loader_is_fit_for_a_kernel() {
        let (mut pending, mut seen) = (vec![ENTRY_OFFSET], std::collections::HashSet::new());
        while let Some(at) = pending.pop() {
            if !seen.insert(at) {
                continue;
            }
            let instruction = Decoder::with_ip(64, &LOADER[at..], at as u64, DecoderOptions::NONE).decode();
            assert!(!instruction.is_invalid(), "{at:#x} is no plain instruction");
            let mut registers = (0..instruction.op_count()).map(|operand| instruction.op_register(operand));
            assert!(
                registers.all(|register| register == Register::None || register.is_gpr()),
                "{at:#x} uses a vector register"
            );
            let below_stack = instruction.memory_base() == Register::RSP
                && (instruction.memory_displacement64() as i64) < 0;
            assert!(!below_stack, "{at:#x} uses the red zone");

            let target = instruction.ip_rel_memory_address() as usize;
            let takes_callback =
                instruction.mnemonic() == Mnemonic::Lea && instruction.is_ip_rel_memory_operand();
            if takes_callback
                && LOADER.get(target..).is_some_and(|code| code.starts_with(&[0xf3, 0x0f, 0x1e, 0xfa]))
            {
                pending.push(target);
            }
            pending.extend(Some(instruction.near_branch_target() as usize).filter(|target| *target != 0));
            let flow = instruction.flow_control();
            assert_ne!(flow, FlowControl::IndirectBranch, "{at:#x} would fault under IBT");
            if !matches!(
                flow,
                FlowControl::Return
                    | FlowControl::UnconditionalBranch
                    | FlowControl::Exception
                    | FlowControl::Interrupt
            ) {
                pending.push(instruction.next_ip() as usize);
            }
        }
        assert!(seen.len() > 1000, "only {} instructions were reached", seen.len());
    }
}
