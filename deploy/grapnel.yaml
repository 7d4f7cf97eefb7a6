# Grapnel's backend on every node. Needs Kubernetes 1.30 or later; see docs/kubernetes.md.
apiVersion: v1
kind: Namespace
metadata:
  name: grapnel
  labels:
    pod-security.kubernetes.io/enforce: privileged
---
apiVersion: v1
kind: ServiceAccount
metadata: { name: grapnel, namespace: grapnel }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: { name: grapnel-backend }
rules:
  # To name its node's VMs, to hold their pods, and to publish its own address and key.
  - { apiGroups: [""], resources: [pods], verbs: [get, list, watch, patch] }
  # To learn which labels keep a pod in traffic.
  - { apiGroups: [""], resources: [services], verbs: [list] }
  # A hold's lease is a Job that runs nothing.
  - { apiGroups: [batch], resources: [jobs], verbs: [create, patch] }
  # To learn who a user is, and what they may do.
  - { apiGroups: [certificates.k8s.io], resources: [certificatesigningrequests], verbs: [get] }
  - { apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create] }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: { name: grapnel-backend }
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: grapnel-backend }
subjects: [{ kind: ServiceAccount, name: grapnel, namespace: grapnel }]
---
# RBAC alone would let one node's backend run code on the others, through a Job or a pod's image.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: { name: grapnel-backend }
spec:
  matchConstraints:
    resourceRules:
      - { apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [UPDATE] }
      - { apiGroups: [batch], apiVersions: [v1], resources: [jobs], operations: [CREATE, UPDATE] }
  matchConditions:
    - name: is-backend
      expression: request.userInfo.username == 'system:serviceaccount:grapnel:grapnel'
  validations:
    - message: a Grapnel backend may change only the metadata of its own node's pods
      expression: >-
        request.resource.resource != 'pods' || (object.spec == oldObject.spec &&
        oldObject.spec.nodeName in request.userInfo.extra['authentication.kubernetes.io/node-name'])
    - message: a Grapnel backend may write only the Jobs of holds, which run nothing
      expression: >-
        request.resource.resource != 'jobs' || (object.metadata.name.startsWith('grapnel-hold-') &&
        object.spec.completions == 0 && object.spec.parallelism == 0)
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: { name: grapnel-backend }
spec: { policyName: grapnel-backend, validationActions: [Deny] }
---
# Any user may find the backends and log in. That alone shows them no VM.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: { name: grapnel-find, namespace: grapnel }
rules:
  - { apiGroups: [""], resources: [pods], verbs: [list, watch] }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: { name: grapnel-find, namespace: grapnel }
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: Role, name: grapnel-find }
subjects: [{ apiGroup: rbac.authorization.k8s.io, kind: Group, name: system:authenticated }]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: { name: grapnel-login }
rules:
  - { apiGroups: [certificates.k8s.io], resources: [certificatesigningrequests], verbs: [create] }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: { name: grapnel-login }
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: grapnel-login }
subjects: [{ apiGroup: rbac.authorization.k8s.io, kind: Group, name: system:authenticated }]
---
apiVersion: apps/v1
kind: DaemonSet
metadata: { name: grapnel, namespace: grapnel }
spec:
  selector:
    matchLabels: { app.kubernetes.io/name: grapnel }
  template:
    metadata:
      labels: { app.kubernetes.io/name: grapnel }
    spec:
      serviceAccountName: grapnel
      hostPID: true
      hostNetwork: true
      nodeSelector: { kubernetes.io/os: linux, kubernetes.io/arch: amd64 }
      tolerations: [{ operator: Exists }]
      priorityClassName: system-node-critical
      # Time to detach from every VM.
      terminationGracePeriodSeconds: 90
      containers:
        - name: backend
          image: registry.example/grapnel:0.1.0
          args: [supervise, serve, --pod=$(POD_NAME), --address=$(HOST_IP), --port=7474]
          env:
            - { name: POD_NAME, valueFrom: { fieldRef: { fieldPath: metadata.name } } }
            - { name: HOST_IP, valueFrom: { fieldRef: { fieldPath: status.hostIP } } }
          ports: [{ name: grapnel, containerPort: 7474 }]
          readinessProbe: { tcpSocket: { port: grapnel } }
          securityContext: { privileged: true }
          # No memory limit and no liveness probe: a SIGKILL in mid-attach could harm a VM.
          resources: { requests: { cpu: 10m, memory: 64Mi } }
          volumeMounts:
            # Without propagation, we would keep other pods' volumes from being unmounted.
            - { name: run, mountPath: /run, mountPropagation: HostToContainer }
            - { name: lib, mountPath: /var/lib, mountPropagation: HostToContainer, readOnly: true }
            - { name: log, mountPath: /var/log, mountPropagation: HostToContainer, readOnly: true }
            # journalctl reads only this machine's journal.
            - { name: id, mountPath: /etc/machine-id, readOnly: true }
      volumes:
        - { name: id, hostPath: { path: /etc/machine-id, type: File } }
        - { name: run, hostPath: { path: /run } }
        - { name: lib, hostPath: { path: /var/lib } }
        - { name: log, hostPath: { path: /var/log } }
