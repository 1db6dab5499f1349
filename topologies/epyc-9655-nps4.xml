<?xml version="1.0" encoding="UTF-8"?>
<topology version="2.0">
 <object type="Machine" cpuset="0xffffffff,0xffffffff,0xffffffff" complete_cpuset="0xffffffff,0xffffffff,0xffffffff" nodeset="0x0000000f" complete_nodeset="0x0000000f" os_index="0" gp_index="1" allowed_cpuset="0xffffffff,0xffffffff,0xffffffff" allowed_nodeset="0x0000000f">
  <object type="Package" cpuset="0xffffffff,0xffffffff,0xffffffff" complete_cpuset="0xffffffff,0xffffffff,0xffffffff" nodeset="0x0000000f" complete_nodeset="0x0000000f" os_index="0" gp_index="2">
   <object type="Group" cpuset="0x00ffffff" complete_cpuset="0x00ffffff" nodeset="0x00000001" complete_nodeset="0x00000001" kind="1000" subkind="0" gp_index="3">
    <object type="NUMANode" cpuset="0x00ffffff" complete_cpuset="0x00ffffff" nodeset="0x00000001" complete_nodeset="0x00000001" os_index="0" local_memory="206158430208" gp_index="4"/>
    <object type="PU" cpuset="0x00000001" complete_cpuset="0x00000001" nodeset="0x00000001" complete_nodeset="0x00000001" os_index="0" gp_index="5"/>
    <object type="PU" cpuset="0x00000002" complete_cpuset="0x00000002" nodeset="0x00000001" complete_nodeset="0x00000001" os_index="1" gp_index="6"/>
    <object type="PU" cpuset="0x00000004" complete_cpuset="0x00000004" nodeset="0x00000001" complete_nodeset="0x00000001" os_index="2" gp_index="7"/>
    <object type="PU" cpuset="0x00000008" complete_cpuset="0x00000008" nodeset="0x00000001" complete_nodeset="0x00000001" os_index="3" gp_index="8"/>
    <object type="PU" cpuset="0x00000010" complete_cpuset="0x00000010" nodeset="0x00000001" complete_nodeset="0x00000001" os_index="4" gp_index="9"/>
    <object type="PU" cpuset="0x00000020" complete_cpuset="0x00000020" nodeset="0x00000001" complete_nodeset="0x00000001" os_index="5" gp_index="10"/>
    <object type="PU" cpuset="0x00000040" complete_cpuset="0x00000040" nodeset="0x00000001" complete_nodeset="0x00000001" os_index="6" gp_index="11"/>
    <object type="PU" cpuset="0x00000080" complete_cpuset="0x00000080" nodeset="0x00000001" complete_nodeset="0x00000001" os_index="7" gp_index="12"/>
    <object type="PU" cpuset="0x00000100" complete_cpuset="0x00000100" nodeset="0x00000001" complete_nodeset="0x00000001" os_index="8" gp_index="13"/>
    <object type="PU" cpuset="0x00000200" complete_cpuset="0x00000200" nodeset="0x00000001" complete_nodeset="0x00000001" os_index="9" gp_index="14"/>
    <object type="PU" cpuset="0x00000400" complete_cpuset="0x00000400" nodeset="0x00000001" complete_nodeset="0x00000001" os_index="10" gp_index="15"/>
    <object type="PU" cpuset="0x00000800" complete_cpuset="0x00000800" nodeset="0x00000001" complete_nodeset="0x00000001" os_index="11" gp_index="16"/>
    <object type="PU" cpuset="0x00001000" complete_cpuset="0x00001000" nodeset="0x00000001" complete_nodeset="0x00000001" os_index="12" gp_index="17"/>
    <object type="PU" cpuset="0x00002000" complete_cpuset="0x00002000" nodeset="0x00000001" complete_nodeset="0x00000001" os_index="13" gp_index="18"/>
    <object type="PU" cpuset="0x00004000" complete_cpuset="0x00004000" nodeset="0x00000001" complete_nodeset="0x00000001" os_index="14" gp_index="19"/>
    <object type="PU" cpuset="0x00008000" complete_cpuset="0x00008000" nodeset="0x00000001" complete_nodeset="0x00000001" os_index="15" gp_index="20"/>
    <object type="PU" cpuset="0x00010000" complete_cpuset="0x00010000" nodeset="0x00000001" complete_nodeset="0x00000001" os_index="16" gp_index="21"/>
    <object type="PU" cpuset="0x00020000" complete_cpuset="0x00020000" nodeset="0x00000001" complete_nodeset="0x00000001" os_index="17" gp_index="22"/>
    <object type="PU" cpuset="0x00040000" complete_cpuset="0x00040000" nodeset="0x00000001" complete_nodeset="0x00000001" os_index="18" gp_index="23"/>
    <object type="PU" cpuset="0x00080000" complete_cpuset="0x00080000" nodeset="0x00000001" complete_nodeset="0x00000001" os_index="19" gp_index="24"/>
    <object type="PU" cpuset="0x00100000" complete_cpuset="0x00100000" nodeset="0x00000001" complete_nodeset="0x00000001" os_index="20" gp_index="25"/>
    <object type="PU" cpuset="0x00200000" complete_cpuset="0x00200000" nodeset="0x00000001" complete_nodeset="0x00000001" os_index="21" gp_index="26"/>
    <object type="PU" cpuset="0x00400000" complete_cpuset="0x00400000" nodeset="0x00000001" complete_nodeset="0x00000001" os_index="22" gp_index="27"/>
    <object type="PU" cpuset="0x00800000" complete_cpuset="0x00800000" nodeset="0x00000001" complete_nodeset="0x00000001" os_index="23" gp_index="28"/>
   </object>
   <object type="Group" cpuset="0x0000ffff,0xff000000" complete_cpuset="0x0000ffff,0xff000000" nodeset="0x00000002" complete_nodeset="0x00000002" kind="1000" subkind="0" gp_index="29">
    <object type="NUMANode" cpuset="0x0000ffff,0xff000000" complete_cpuset="0x0000ffff,0xff000000" nodeset="0x00000002" complete_nodeset="0x00000002" os_index="1" local_memory="206158430208" gp_index="30"/>
    <object type="PU" cpuset="0x01000000" complete_cpuset="0x01000000" nodeset="0x00000002" complete_nodeset="0x00000002" os_index="24" gp_index="31"/>
    <object type="PU" cpuset="0x02000000" complete_cpuset="0x02000000" nodeset="0x00000002" complete_nodeset="0x00000002" os_index="25" gp_index="32"/>
    <object type="PU" cpuset="0x04000000" complete_cpuset="0x04000000" nodeset="0x00000002" complete_nodeset="0x00000002" os_index="26" gp_index="33"/>
    <object type="PU" cpuset="0x08000000" complete_cpuset="0x08000000" nodeset="0x00000002" complete_nodeset="0x00000002" os_index="27" gp_index="34"/>
    <object type="PU" cpuset="0x10000000" complete_cpuset="0x10000000" nodeset="0x00000002" complete_nodeset="0x00000002" os_index="28" gp_index="35"/>
    <object type="PU" cpuset="0x20000000" complete_cpuset="0x20000000" nodeset="0x00000002" complete_nodeset="0x00000002" os_index="29" gp_index="36"/>
    <object type="PU" cpuset="0x40000000" complete_cpuset="0x40000000" nodeset="0x00000002" complete_nodeset="0x00000002" os_index="30" gp_index="37"/>
    <object type="PU" cpuset="0x80000000" complete_cpuset="0x80000000" nodeset="0x00000002" complete_nodeset="0x00000002" os_index="31" gp_index="38"/>
    <object type="PU" cpuset="0x00000001,0x0" complete_cpuset="0x00000001,0x0" nodeset="0x00000002" complete_nodeset="0x00000002" os_index="32" gp_index="39"/>
    <object type="PU" cpuset="0x00000002,0x0" complete_cpuset="0x00000002,0x0" nodeset="0x00000002" complete_nodeset="0x00000002" os_index="33" gp_index="40"/>
    <object type="PU" cpuset="0x00000004,0x0" complete_cpuset="0x00000004,0x0" nodeset="0x00000002" complete_nodeset="0x00000002" os_index="34" gp_index="41"/>
    <object type="PU" cpuset="0x00000008,0x0" complete_cpuset="0x00000008,0x0" nodeset="0x00000002" complete_nodeset="0x00000002" os_index="35" gp_index="42"/>
    <object type="PU" cpuset="0x00000010,0x0" complete_cpuset="0x00000010,0x0" nodeset="0x00000002" complete_nodeset="0x00000002" os_index="36" gp_index="43"/>
    <object type="PU" cpuset="0x00000020,0x0" complete_cpuset="0x00000020,0x0" nodeset="0x00000002" complete_nodeset="0x00000002" os_index="37" gp_index="44"/>
    <object type="PU" cpuset="0x00000040,0x0" complete_cpuset="0x00000040,0x0" nodeset="0x00000002" complete_nodeset="0x00000002" os_index="38" gp_index="45"/>
    <object type="PU" cpuset="0x00000080,0x0" complete_cpuset="0x00000080,0x0" nodeset="0x00000002" complete_nodeset="0x00000002" os_index="39" gp_index="46"/>
    <object type="PU" cpuset="0x00000100,0x0" complete_cpuset="0x00000100,0x0" nodeset="0x00000002" complete_nodeset="0x00000002" os_index="40" gp_index="47"/>
    <object type="PU" cpuset="0x00000200,0x0" complete_cpuset="0x00000200,0x0" nodeset="0x00000002" complete_nodeset="0x00000002" os_index="41" gp_index="48"/>
    <object type="PU" cpuset="0x00000400,0x0" complete_cpuset="0x00000400,0x0" nodeset="0x00000002" complete_nodeset="0x00000002" os_index="42" gp_index="49"/>
    <object type="PU" cpuset="0x00000800,0x0" complete_cpuset="0x00000800,0x0" nodeset="0x00000002" complete_nodeset="0x00000002" os_index="43" gp_index="50"/>
    <object type="PU" cpuset="0x00001000,0x0" complete_cpuset="0x00001000,0x0" nodeset="0x00000002" complete_nodeset="0x00000002" os_index="44" gp_index="51"/>
    <object type="PU" cpuset="0x00002000,0x0" complete_cpuset="0x00002000,0x0" nodeset="0x00000002" complete_nodeset="0x00000002" os_index="45" gp_index="52"/>
    <object type="PU" cpuset="0x00004000,0x0" complete_cpuset="0x00004000,0x0" nodeset="0x00000002" complete_nodeset="0x00000002" os_index="46" gp_index="53"/>
    <object type="PU" cpuset="0x00008000,0x0" complete_cpuset="0x00008000,0x0" nodeset="0x00000002" complete_nodeset="0x00000002" os_index="47" gp_index="54"/>
   </object>
   <object type="Group" cpuset="0x000000ff,0xffff0000,0x0" complete_cpuset="0x000000ff,0xffff0000,0x0" nodeset="0x00000004" complete_nodeset="0x00000004" kind="1000" subkind="0" gp_index="55">
    <object type="NUMANode" cpuset="0x000000ff,0xffff0000,0x0" complete_cpuset="0x000000ff,0xffff0000,0x0" nodeset="0x00000004" complete_nodeset="0x00000004" os_index="2" local_memory="206158430208" gp_index="56"/>
    <object type="PU" cpuset="0x00010000,0x0" complete_cpuset="0x00010000,0x0" nodeset="0x00000004" complete_nodeset="0x00000004" os_index="48" gp_index="57"/>
    <object type="PU" cpuset="0x00020000,0x0" complete_cpuset="0x00020000,0x0" nodeset="0x00000004" complete_nodeset="0x00000004" os_index="49" gp_index="58"/>
    <object type="PU" cpuset="0x00040000,0x0" complete_cpuset="0x00040000,0x0" nodeset="0x00000004" complete_nodeset="0x00000004" os_index="50" gp_index="59"/>
    <object type="PU" cpuset="0x00080000,0x0" complete_cpuset="0x00080000,0x0" nodeset="0x00000004" complete_nodeset="0x00000004" os_index="51" gp_index="60"/>
    <object type="PU" cpuset="0x00100000,0x0" complete_cpuset="0x00100000,0x0" nodeset="0x00000004" complete_nodeset="0x00000004" os_index="52" gp_index="61"/>
    <object type="PU" cpuset="0x00200000,0x0" complete_cpuset="0x00200000,0x0" nodeset="0x00000004" complete_nodeset="0x00000004" os_index="53" gp_index="62"/>
    <object type="PU" cpuset="0x00400000,0x0" complete_cpuset="0x00400000,0x0" nodeset="0x00000004" complete_nodeset="0x00000004" os_index="54" gp_index="63"/>
    <object type="PU" cpuset="0x00800000,0x0" complete_cpuset="0x00800000,0x0" nodeset="0x00000004" complete_nodeset="0x00000004" os_index="55" gp_index="64"/>
    <object type="PU" cpuset="0x01000000,0x0" complete_cpuset="0x01000000,0x0" nodeset="0x00000004" complete_nodeset="0x00000004" os_index="56" gp_index="65"/>
    <object type="PU" cpuset="0x02000000,0x0" complete_cpuset="0x02000000,0x0" nodeset="0x00000004" complete_nodeset="0x00000004" os_index="57" gp_index="66"/>
    <object type="PU" cpuset="0x04000000,0x0" complete_cpuset="0x04000000,0x0" nodeset="0x00000004" complete_nodeset="0x00000004" os_index="58" gp_index="67"/>
    <object type="PU" cpuset="0x08000000,0x0" complete_cpuset="0x08000000,0x0" nodeset="0x00000004" complete_nodeset="0x00000004" os_index="59" gp_index="68"/>
    <object type="PU" cpuset="0x10000000,0x0" complete_cpuset="0x10000000,0x0" nodeset="0x00000004" complete_nodeset="0x00000004" os_index="60" gp_index="69"/>
    <object type="PU" cpuset="0x20000000,0x0" complete_cpuset="0x20000000,0x0" nodeset="0x00000004" complete_nodeset="0x00000004" os_index="61" gp_index="70"/>
    <object type="PU" cpuset="0x40000000,0x0" complete_cpuset="0x40000000,0x0" nodeset="0x00000004" complete_nodeset="0x00000004" os_index="62" gp_index="71"/>
    <object type="PU" cpuset="0x80000000,0x0" complete_cpuset="0x80000000,0x0" nodeset="0x00000004" complete_nodeset="0x00000004" os_index="63" gp_index="72"/>
    <object type="PU" cpuset="0x00000001,0x0,0x0" complete_cpuset="0x00000001,0x0,0x0" nodeset="0x00000004" complete_nodeset="0x00000004" os_index="64" gp_index="73"/>
    <object type="PU" cpuset="0x00000002,0x0,0x0" complete_cpuset="0x00000002,0x0,0x0" nodeset="0x00000004" complete_nodeset="0x00000004" os_index="65" gp_index="74"/>
    <object type="PU" cpuset="0x00000004,0x0,0x0" complete_cpuset="0x00000004,0x0,0x0" nodeset="0x00000004" complete_nodeset="0x00000004" os_index="66" gp_index="75"/>
    <object type="PU" cpuset="0x00000008,0x0,0x0" complete_cpuset="0x00000008,0x0,0x0" nodeset="0x00000004" complete_nodeset="0x00000004" os_index="67" gp_index="76"/>
    <object type="PU" cpuset="0x00000010,0x0,0x0" complete_cpuset="0x00000010,0x0,0x0" nodeset="0x00000004" complete_nodeset="0x00000004" os_index="68" gp_index="77"/>
    <object type="PU" cpuset="0x00000020,0x0,0x0" complete_cpuset="0x00000020,0x0,0x0" nodeset="0x00000004" complete_nodeset="0x00000004" os_index="69" gp_index="78"/>
    <object type="PU" cpuset="0x00000040,0x0,0x0" complete_cpuset="0x00000040,0x0,0x0" nodeset="0x00000004" complete_nodeset="0x00000004" os_index="70" gp_index="79"/>
    <object type="PU" cpuset="0x00000080,0x0,0x0" complete_cpuset="0x00000080,0x0,0x0" nodeset="0x00000004" complete_nodeset="0x00000004" os_index="71" gp_index="80"/>
   </object>
   <object type="Group" cpuset="0xffffff00,0x0,0x0" complete_cpuset="0xffffff00,0x0,0x0" nodeset="0x00000008" complete_nodeset="0x00000008" kind="1000" subkind="0" gp_index="81">
    <object type="NUMANode" cpuset="0xffffff00,0x0,0x0" complete_cpuset="0xffffff00,0x0,0x0" nodeset="0x00000008" complete_nodeset="0x00000008" os_index="3" local_memory="206158430208" gp_index="82"/>
    <object type="PU" cpuset="0x00000100,0x0,0x0" complete_cpuset="0x00000100,0x0,0x0" nodeset="0x00000008" complete_nodeset="0x00000008" os_index="72" gp_index="83"/>
    <object type="PU" cpuset="0x00000200,0x0,0x0" complete_cpuset="0x00000200,0x0,0x0" nodeset="0x00000008" complete_nodeset="0x00000008" os_index="73" gp_index="84"/>
    <object type="PU" cpuset="0x00000400,0x0,0x0" complete_cpuset="0x00000400,0x0,0x0" nodeset="0x00000008" complete_nodeset="0x00000008" os_index="74" gp_index="85"/>
    <object type="PU" cpuset="0x00000800,0x0,0x0" complete_cpuset="0x00000800,0x0,0x0" nodeset="0x00000008" complete_nodeset="0x00000008" os_index="75" gp_index="86"/>
    <object type="PU" cpuset="0x00001000,0x0,0x0" complete_cpuset="0x00001000,0x0,0x0" nodeset="0x00000008" complete_nodeset="0x00000008" os_index="76" gp_index="87"/>
    <object type="PU" cpuset="0x00002000,0x0,0x0" complete_cpuset="0x00002000,0x0,0x0" nodeset="0x00000008" complete_nodeset="0x00000008" os_index="77" gp_index="88"/>
    <object type="PU" cpuset="0x00004000,0x0,0x0" complete_cpuset="0x00004000,0x0,0x0" nodeset="0x00000008" complete_nodeset="0x00000008" os_index="78" gp_index="89"/>
    <object type="PU" cpuset="0x00008000,0x0,0x0" complete_cpuset="0x00008000,0x0,0x0" nodeset="0x00000008" complete_nodeset="0x00000008" os_index="79" gp_index="90"/>
    <object type="PU" cpuset="0x00010000,0x0,0x0" complete_cpuset="0x00010000,0x0,0x0" nodeset="0x00000008" complete_nodeset="0x00000008" os_index="80" gp_index="91"/>
    <object type="PU" cpuset="0x00020000,0x0,0x0" complete_cpuset="0x00020000,0x0,0x0" nodeset="0x00000008" complete_nodeset="0x00000008" os_index="81" gp_index="92"/>
    <object type="PU" cpuset="0x00040000,0x0,0x0" complete_cpuset="0x00040000,0x0,0x0" nodeset="0x00000008" complete_nodeset="0x00000008" os_index="82" gp_index="93"/>
    <object type="PU" cpuset="0x00080000,0x0,0x0" complete_cpuset="0x00080000,0x0,0x0" nodeset="0x00000008" complete_nodeset="0x00000008" os_index="83" gp_index="94"/>
    <object type="PU" cpuset="0x00100000,0x0,0x0" complete_cpuset="0x00100000,0x0,0x0" nodeset="0x00000008" complete_nodeset="0x00000008" os_index="84" gp_index="95"/>
    <object type="PU" cpuset="0x00200000,0x0,0x0" complete_cpuset="0x00200000,0x0,0x0" nodeset="0x00000008" complete_nodeset="0x00000008" os_index="85" gp_index="96"/>
    <object type="PU" cpuset="0x00400000,0x0,0x0" complete_cpuset="0x00400000,0x0,0x0" nodeset="0x00000008" complete_nodeset="0x00000008" os_index="86" gp_index="97"/>
    <object type="PU" cpuset="0x00800000,0x0,0x0" complete_cpuset="0x00800000,0x0,0x0" nodeset="0x00000008" complete_nodeset="0x00000008" os_index="87" gp_index="98"/>
    <object type="PU" cpuset="0x01000000,0x0,0x0" complete_cpuset="0x01000000,0x0,0x0" nodeset="0x00000008" complete_nodeset="0x00000008" os_index="88" gp_index="99"/>
    <object type="PU" cpuset="0x02000000,0x0,0x0" complete_cpuset="0x02000000,0x0,0x0" nodeset="0x00000008" complete_nodeset="0x00000008" os_index="89" gp_index="100"/>
    <object type="PU" cpuset="0x04000000,0x0,0x0" complete_cpuset="0x04000000,0x0,0x0" nodeset="0x00000008" complete_nodeset="0x00000008" os_index="90" gp_index="101"/>
    <object type="PU" cpuset="0x08000000,0x0,0x0" complete_cpuset="0x08000000,0x0,0x0" nodeset="0x00000008" complete_nodeset="0x00000008" os_index="91" gp_index="102"/>
    <object type="PU" cpuset="0x10000000,0x0,0x0" complete_cpuset="0x10000000,0x0,0x0" nodeset="0x00000008" complete_nodeset="0x00000008" os_index="92" gp_index="103"/>
    <object type="PU" cpuset="0x20000000,0x0,0x0" complete_cpuset="0x20000000,0x0,0x0" nodeset="0x00000008" complete_nodeset="0x00000008" os_index="93" gp_index="104"/>
    <object type="PU" cpuset="0x40000000,0x0,0x0" complete_cpuset="0x40000000,0x0,0x0" nodeset="0x00000008" complete_nodeset="0x00000008" os_index="94" gp_index="105"/>
    <object type="PU" cpuset="0x80000000,0x0,0x0" complete_cpuset="0x80000000,0x0,0x0" nodeset="0x00000008" complete_nodeset="0x00000008" os_index="95" gp_index="106"/>
   </object>
  </object>
 </object>
 <distances2 type="NUMANode" nbobjs="4" kind="5" indexing="os">
  <indexes length="8">0 1 2 3 </indexes>
  <u64values length="48">10 12 12 12 12 10 12 12 12 12 10 12 12 12 12 10 </u64values>
 </distances2>
 <memattr name="Bandwidth" flags="5">
  <memattr_value target_obj_type="NUMANode" target_obj_gp_index="4" value="109673" initiator_cpuset="0x00ffffff"/>
  <memattr_value target_obj_type="NUMANode" target_obj_gp_index="30" value="109673" initiator_cpuset="0x0000ffff,0xff000000"/>
  <memattr_value target_obj_type="NUMANode" target_obj_gp_index="56" value="109673" initiator_cpuset="0x000000ff,0xffff0000,0x0"/>
  <memattr_value target_obj_type="NUMANode" target_obj_gp_index="82" value="109673" initiator_cpuset="0xffffff00,0x0,0x0"/>
 </memattr>
</topology>
