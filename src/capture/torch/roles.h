/* What each storage is for: a parameter, a gradient, optimizer state, or saved for backward. */
#ifndef MEMTALLY_CAPTURE_TORCH_ROLES_H
#define MEMTALLY_CAPTURE_TORCH_ROLES_H

#include "capture/torch/torch.h"

/* ---- roles.c ---- */

extern const struct torch_hooks torch_role_hooks;

/* Takes the record's lock, unless the tensor has no storage to look up. */
struct record *torch_lock_for(const struct torch_tensor *tensor);
struct format_slot *torch_row_of_tensor(const struct record *record,
                                        const struct torch_tensor *tensor);
/* Gives a tensor's storage a role, and a name unless it has one. `name` may be NULL. */
void torch_set_role(const struct torch_tensor *tensor, enum format_role role, const char *name);
/* The same, with the name that `parameter` has. */
void torch_set_role_after(const struct torch_tensor *tensor, enum format_role role,
                          const struct torch_tensor *parameter);

/* ---- saved.c ---- */

extern const struct torch_hooks torch_saving_hooks;
extern const struct torch_hooks torch_function_saving_hooks;

/* Call it between the nodes of a backward pass. */
void torch_settle_saved(void);

/* ---- parameters.c, with the GIL held ---- */

/* Names the parameters and buffers in a module's __dict__, after the module's path. */
void torch_name_parameters(python_object *fields, const char *path);

#endif
