apiVersion: v1
kind: ServiceAccount
metadata:
  name: picket-controller
  namespace: {{ .Release.Namespace }}
  labels:
    app.kubernetes.io/name: picket
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: picket-controller
  labels:
    app.kubernetes.io/name: picket
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, watch, patch]
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, delete]
  - apiGroups: [""]
    resources: [nodes/status, pods/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get, list]
  - apiGroups: [""]
    resources: [persistentvolumeclaims, persistentvolumes]
    verbs: [get]
  - apiGroups: [storage.k8s.io]
    resources: [csidrivers]
    verbs: [get]
  # These tell which pods are sole, and which serve a webhook that a release waits for.
  - apiGroups: [apps]
    resources: [deployments]
    verbs: [list, watch]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingwebhookconfigurations, mutatingwebhookconfigurations]
    verbs: [list]
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: picket-controller
  labels:
    app.kubernetes.io/name: picket
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: picket-controller}
subjects:
  - {kind: ServiceAccount, name: picket-controller, namespace: {{ .Release.Namespace }} }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: picket-controller
  namespace: {{ .Release.Namespace }}
  labels:
    app.kubernetes.io/name: picket
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, list, watch, update]
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [{{ include "picket.gossipSecret" . | quote }}]
    verbs: [list, watch, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: picket-controller
  namespace: {{ .Release.Namespace }}
  labels:
    app.kubernetes.io/name: picket
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: picket-controller}
subjects:
  - {kind: ServiceAccount, name: picket-controller, namespace: {{ .Release.Namespace }} }
