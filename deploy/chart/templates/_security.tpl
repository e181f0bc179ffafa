{{/* The agent container's securityContext. docs/security.md says what each right is for. */}}
{{- define "picket.agentSecurity" -}}
runAsUser: 0
readOnlyRootFilesystem: true
{{- if .Values.agent.privileged }}
privileged: true
{{- else }}
{{- $capabilities := list "DAC_OVERRIDE" "IPC_LOCK" "KILL" "NET_ADMIN" "NET_RAW" "SYS_ADMIN" "SYS_CHROOT" "SYS_NICE" "SYS_PTRACE" }}
{{- if dig "requests" "allowReboot" false .Values.config }}
{{- $capabilities = append $capabilities "SYS_BOOT" }}
{{- end }}
capabilities:
  drop: [ALL]
  add: [{{ concat $capabilities .Values.agent.extraCapabilities | uniq | join ", " }}]
seccompProfile: {type: RuntimeDefault}
appArmorProfile: {type: Unconfined}
seLinuxOptions: {type: spc_t}
{{- end }}
{{- end }}
