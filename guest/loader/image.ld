/* A flat image that runs at any address. The sizes are those of grapnel_abi::{boot, window}. */
SECTIONS {
  .text 0 : {
    /* The parameters go here. */
    . = 1024;
    KEEP(*(.entry))
    *(.text .text.* .rodata .rodata.*)
  }
  .bss 16K (NOLOAD) : { *(.bss .bss.*) }
  .data : { *(.data .data.* .got .got.plt) }
  .rela.dyn : { *(.rela.*) }
  /DISCARD/ : { *(.eh_frame* .note* .comment .dyn* .*hash .gnu.version*) }
}
ASSERT(grapnel_entry == 1024, "the entry point has moved")
ASSERT(SIZEOF(.bss) <= 48K, "the loader's variables must fit VARIABLES_SIZE")
ASSERT(SIZEOF(.data) + SIZEOF(.rela.dyn) == 0, "nobody initialises or relocates the loader's data")
