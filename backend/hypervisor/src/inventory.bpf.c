// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// Walks the host's open files and describes each KVM VM, without stopping anything.

typedef unsigned char __u8;
typedef unsigned short __u16, __be16;
typedef unsigned int __u32, __be32, __wsum;
typedef unsigned long long __u64;
typedef int __s32;
typedef long long __s64;

#include <bpf/bpf_helpers.h>
#include <bpf/bpf_core_read.h>

// The kernel lends its iterator helpers only to programs under a GPL-compatible licence.
char LICENSE[] SEC("license") = "GPL";

// Only the fields that we read. libbpf finds their offsets in the running kernel.
#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)
struct task_struct { int tgid, exit_signal; struct mm_struct *mm; };
struct super_block { unsigned long s_magic; };
struct qstr { const unsigned char *name; };
struct dentry { struct qstr d_name; struct super_block *d_sb; };
struct path { struct dentry *dentry; };
struct file { struct path f_path; void *private_data; };
struct bpf_iter_meta { struct seq_file *seq; };
struct bpf_iter__task_file { struct bpf_iter_meta *meta; struct task_struct *task; __u32 fd; struct file *file; };
struct upid { int nr; };
struct pid { struct upid numbers[1]; };
typedef struct { __s64 counter; } atomic_long_t;
struct mutex { atomic_long_t owner; };
struct rb_node { unsigned long __rb_parent_color; struct rb_node *rb_right, *rb_left; };
struct rb_root { struct rb_node *rb_node; };
struct hlist_node { struct hlist_node *next; };
struct hlist_head { struct hlist_node *first; };

struct kvm_memory_slot { struct rb_node gfn_node[2]; __u64 base_gfn; unsigned long npages, userspace_addr; __u32 flags; short id; };
struct kvm_memslots { struct rb_root gfn_tree; int node_idx; };
struct kvm_memslots___array { int used_slots; struct kvm_memory_slot memslots[0]; };
struct kvm_irq_routing_table { int chip[3 * 24]; __u32 nr_rt_entries; struct hlist_head map[0]; };
struct kvm { struct mm_struct *mm; struct kvm_memslots *memslots[1]; struct kvm_irq_routing_table *irq_routing; };
struct kvm_vcpu_arch { int maxphyaddr; _Bool guest_state_protected; };
struct kvm_vcpu_stat { __u64 exits; };
struct kvm_vcpu { struct kvm *kvm; int vcpu_id; struct mutex mutex; struct pid *pid; struct kvm_vcpu_arch arch; struct kvm_vcpu_stat stat; };
#pragma clang attribute pop

// `struct kvm_kernel_irq_routing_entry`, which has not changed since 5.10, and is not in that kernel's BTF.
struct route { __u32 gsi, type; void *set; __u32 msi_address[2], msi_data, rest[5]; __u64 link[0]; };

#define ANON_INODE_FS_MAGIC 0x09041934
#define IRQCHIP_IOAPIC 2
#define IRQ_ROUTING_MSI 2
#define IO_APIC_PINS 24
#define MAX_SLOTS 256
#define MAX_MSI_ROUTES 128

// Mirrored by `Record` in inventory.rs.
enum kind { VM, VCPU, SLOT, PIN_ROUTE, MSI_ROUTE, INCOMPLETE };
struct record { __u64 vm; __u32 kind, id; __u64 values[5]; };

#define emit(kvm, kind, id, ...) ({ \
	struct record record = { (__u64)(kvm), kind, id, { __VA_ARGS__ } }; \
	bpf_seq_write(seq, &record, sizeof(record)); })

static __always_inline void emit_slot(struct seq_file *seq, struct kvm *kvm, struct kvm_memory_slot *slot)
{
	emit(kvm, SLOT, BPF_CORE_READ(slot, id), BPF_CORE_READ(slot, base_gfn), BPF_CORE_READ(slot, npages),
	     BPF_CORE_READ(slot, userspace_addr), BPF_CORE_READ(slot, flags));
}

// Returns whether it saw every slot.
static __always_inline int emit_slot_tree(struct seq_file *seq, struct kvm *kvm, struct kvm_memslots *slots)
{
	__u64 node_offset = bpf_core_field_offset(struct kvm_memory_slot, gfn_node) +
			    BPF_CORE_READ(slots, node_idx) * bpf_core_type_size(struct rb_node);
	struct rb_node *node = BPF_CORE_READ(slots, gfn_tree.rb_node), *previous = 0;

	// A walk with no stack crosses each edge twice.
	for (int step = 0; step < 2 * MAX_SLOTS && node; step++) {
		struct rb_node *parent = (void *)(BPF_CORE_READ(node, __rb_parent_color) & ~3ul);
		struct rb_node *left = BPF_CORE_READ(node, rb_left), *right = BPF_CORE_READ(node, rb_right);
		struct rb_node *next = right && previous != right ? right : parent;

		if (previous == parent) {
			emit_slot(seq, kvm, (void *)node - node_offset);
			if (left)
				next = left;
		}
		previous = node;
		node = next;
	}
	return !node;
}

static __always_inline int emit_slot_array(struct seq_file *seq, struct kvm *kvm, struct kvm_memslots___array *slots)
{
	void *first = (void *)slots + bpf_core_field_offset(slots->memslots);
	int count = BPF_CORE_READ(slots, used_slots);

	for (int index = 0; index < MAX_SLOTS && index < count; index++)
		emit_slot(seq, kvm, first + index * bpf_core_type_size(struct kvm_memory_slot));
	return count <= MAX_SLOTS;
}

static __always_inline void emit_routes(struct seq_file *seq, struct kvm *kvm)
{
	struct kvm_irq_routing_table *table = BPF_CORE_READ(kvm, irq_routing);
	int *pins = (void *)table + bpf_core_field_offset(table->chip) + IRQCHIP_IOAPIC * IO_APIC_PINS * sizeof(int);
	void **map = (void *)table + bpf_core_field_offset(table->map);
	__u32 count = BPF_CORE_READ(table, nr_rt_entries);

	for (int pin = 0; pin < IO_APIC_PINS && table; pin++) {
		int gsi = -1;

		if (!bpf_probe_read_kernel(&gsi, sizeof(gsi), pins + pin) && gsi >= 0)
			emit(kvm, PIN_ROUTE, gsi, pin);
	}
	for (int gsi = 0; gsi < MAX_MSI_ROUTES && gsi < count; gsi++) {
		struct route entry = {};
		void *link = 0;

		bpf_probe_read_kernel(&link, sizeof(link), map + gsi);
		bpf_probe_read_kernel(&entry, sizeof(entry), link - __builtin_offsetof(struct route, link));
		if (entry.type == IRQ_ROUTING_MSI)
			emit(kvm, MSI_ROUTE, gsi, entry.msi_data);
	}
}

SEC("iter/task_file")
int inventory(struct bpf_iter__task_file *context)
{
	struct seq_file *seq = context->meta->seq;
	struct task_struct *task = context->task;
	struct file *file = context->file;
	__u64 name = 0;

	// Only a messenger of ours has no exit signal.
	if (!task || !file || !task->exit_signal || BPF_CORE_READ(file, f_path.dentry, d_sb, s_magic) != ANON_INODE_FS_MAGIC)
		return 0;
	char text[9] = {};
	bpf_probe_read_kernel_str(text, sizeof(text), BPF_CORE_READ(file, f_path.dentry, d_name.name));
	__builtin_memcpy(&name, text, sizeof(name));

	// A child that inherited the descriptors has another address space, and is no hypervisor.
	if (name == *(__u64 *)"kvm-vm\0") {
		struct kvm *kvm = BPF_CORE_READ(file, private_data);
		struct kvm_memslots *slots = BPF_CORE_READ(kvm, memslots[0]);

		if (BPF_CORE_READ(kvm, mm) != BPF_CORE_READ(task, mm))
			return 0;
		emit(kvm, VM, context->fd, task->tgid);
		if (!(bpf_core_field_exists(slots->gfn_tree) ? emit_slot_tree(seq, kvm, slots)
							     : emit_slot_array(seq, kvm, (void *)slots)) ||
		    slots != BPF_CORE_READ(kvm, memslots[0]))
			emit(kvm, INCOMPLETE, 0);
		emit_routes(seq, kvm);
	} else if (name == *(__u64 *)"kvm-vcpu") {
		struct kvm_vcpu *vcpu = BPF_CORE_READ(file, private_data);
		struct kvm *kvm = BPF_CORE_READ(vcpu, kvm);
		__u64 flags = BPF_CORE_READ(vcpu, mutex.owner.counter) != 0;

		// "kvm-vcpu-stats:N" starts alike.
		bpf_probe_read_kernel(text, 1, BPF_CORE_READ(file, f_path.dentry, d_name.name) + 8);
		if (text[0] == '-' || BPF_CORE_READ(kvm, mm) != BPF_CORE_READ(task, mm))
			return 0;
		if (bpf_core_field_exists(vcpu->arch.guest_state_protected))
			flags |= BPF_CORE_READ(vcpu, arch.guest_state_protected) << 1;
		emit(kvm, VCPU, BPF_CORE_READ(vcpu, vcpu_id), context->fd, BPF_CORE_READ(vcpu, pid, numbers[0].nr),
		     BPF_CORE_READ(vcpu, stat.exits), BPF_CORE_READ(vcpu, arch.maxphyaddr), flags);
	}
	return 0;
}
